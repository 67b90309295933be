"""Huge straight-line kernels, compiled from arrays with no Python object for each instruction.

`graph` collects operations, or `text` finds them in PTX or LLVM IR. `module` then runs three
sweeps in Numba, `liveness`, `allocate` and `emit`, on tables that `forms` derives from the ISA.
"""

from gass.bulk.graph import Graph
from gass.bulk.module import BulkModule

__all__ = ["BulkModule", "Graph"]
