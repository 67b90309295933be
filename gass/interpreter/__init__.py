"""The IR interpreter: it runs a launch of a function in any state, with whole warps.

The function is flattened into a list of instructions (`flatten`), which the simulator's scheduler
runs on the simulator's memory. Machine instructions mean what they do there, pure generic ones what
`gass.ir.evaluate` says. It shares no code with the passes, since it checks them.
"""

from gass.interpreter.choices import Choices
from gass.interpreter.launch import Request, describe_kernel, interpret, run_cubin

__all__ = ["Choices", "Request", "describe_kernel", "interpret", "run_cubin"]
