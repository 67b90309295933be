"""The LLVM reader.

    sources ─ dialects ─ LLVM links ─ prepare, add libdevice ─ LLVM optimises ─ parser ─ translate

LLVM runs in a child process (`worker`, `server`) and hands back its printed text. This module
imports the rest only when asked to read, so that the child can be started first.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gass.ir.function import Module
    from gass.isa.target import Target


def read_llvm(sources: Sequence[bytes], target: Target, opt: int = 2, fmad: bool = False) -> Module:
    """Link and optimise LLVM modules, as text or bitcode, and give their kernels in generic IR.

    With `fmad`, any multiply may fuse with an add, whether or not the IR says `contract`.
    """
    from gass.frontend.llvm import worker

    worker.start()

    from gass.frontend.llvm.prepare import linked_text, optimise
    from gass.frontend.llvm.translate import translate_module
    from gass.ir.function import History

    text = optimise(linked_text(sources), target, opt, warnings.warn)
    return translate_module(text, target, History(opt, fmad=fmad), warnings.warn)
