"""The instruction table: every form of every target, one family to a module.

It is also the reference for operand lists. A row reads

    Form(operation, opcode, [modifiers], [results], [sources], ...)

with everything in nvdisasm's order. `common` defines the fields that most rows use. A row holds on
every target unless `since` or `before` says otherwise.
"""

from typing import Final

from gass.isa.forms import (
    asynchronous,
    convert,
    floating,
    flow,
    half,
    integer,
    memory,
    tensor,
    texture,
    warp,
)

_FAMILIES: Final = (
    *(integer, floating, half, convert, memory),
    *(asynchronous, tensor, texture, warp, flow),
)
FORMS: Final = [form for family in _FAMILIES for form in family.FORMS]
