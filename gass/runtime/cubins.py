"""What a launch must know of its cubin. One is often launched many times, so answers are kept."""

from __future__ import annotations

from functools import lru_cache
from typing import Final

import numpy as np

from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.isa.fields import Constant
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.operands import Const

_WORKSPACE: Final = (1, 2)
"""The `%envreg`s in which a cooperative launch gives `grid.sync()` the address of its barrier."""

image_of = lru_cache(maxsize=8)(read_cubin)


@lru_cache(maxsize=8)
def synchronises_grid(cubin: bytes, name: str) -> bool:
    """Such a kernel needs a cooperative launch, in which all blocks run at once.

    No attribute of a cubin says so, but the code reads the barrier's address.
    """
    image, field = image_of(cubin), Constant(bytewise=True)
    code = image.kernels[name].code
    wanted = [Const(0, image.target.environment_at + 4 * number) for number in _WORKSPACE]
    # Decoding is slow, so only those instructions are decoded whose bits could be such an operand.
    low_words = np.frombuffer(code, "<u8")[:: INSTRUCTION_BYTES // 8]
    suspects = np.isin(low_words & np.uint64(field.mask), list(map(field.encode, wanted)))
    for at in (np.flatnonzero(suspects) * INSTRUCTION_BYTES).tolist():
        word = int.from_bytes(code[at : at + INSTRUCTION_BYTES], "little")
        if any(type(source) is Const for source in codec_for(image.target).decode(word, at).srcs):
            return True
    return False
