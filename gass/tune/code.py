"""One kernel of a cubin, opened for the search, and written back in place.

Only the words of its code change. Every attribute, symbol and relocation stays right, whoever wrote
the cubin, since an instruction that an attribute may point at is an anchor.
"""

from __future__ import annotations

import io
from collections import Counter
from dataclasses import replace
from math import prod
from typing import Final

from elftools.elf.elffile import ELFFile

from gass.cubin import container
from gass.cubin.reader import read_cubin
from gass.errors import GassError
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import Imm, Label
from gass.passes.analysis.occupancy import occupancy_of, warps_per_scheduler
from gass.passes.perturb.anneal import MAX_KERNEL_INSTRUCTIONS
from gass.passes.perturb.listing import Listing
from gass.runtime.launch import Launch, kernel_named
from gass.verify import verify
from gass.verify.program import DecodedKernel

_OPERATION: Final = 0x1FF
_FLOW_OPERATIONS: Final = range(0x140, 0x160)


class UntunableError(GassError):
    """The kernel must be left as it is. The message says why."""


class KernelCode:
    """The search works on `listing`, and `take` turns its changes into a cubin."""

    def __init__(self, cubin: bytes, name: str, launch: Launch | None = None) -> None:
        self.cubin, self._image = cubin, read_cubin(cubin)
        self._kernel = kernel = kernel_named(self._image, name)
        if len(kernel.code) > MAX_KERNEL_INSTRUCTIONS * INSTRUCTION_BYTES:
            raise UntunableError(f"it has over {MAX_KERNEL_INSTRUCTIONS:,} instructions")
        program = DecodedKernel(kernel, self._image.target)
        if program.strays or any(_may_jump(program.instrs[at]) for at in program.reachable()):
            raise UntunableError("gass cannot follow all of its branches")
        self._codec = program.codec
        self._hazards = self._count_hazards(kernel.code)

        elf = ELFFile(io.BytesIO(cubin))
        sections = {section.name: section for section in elf.iter_sections()}
        self._offset: int = sections[container.TEXT + name]["sh_offset"]
        info = sections.get(container.KERNEL_INFO + name)
        threads, shared = (prod(launch.block), launch.shared_bytes) if launch else (None, 0)
        warps = occupancy_of(kernel, self._image.target, threads, shared).warps
        self.listing = Listing(
            program.instrs,
            _jumps(program),
            self._image.target,
            warps_per_scheduler(warps, self._image.target),
            _pointed_at(info.data() if info else b""),
        )
        self._nodes, self._controls = list(self.listing.nodes), list(self.listing.controls)

    def take(self) -> bytes | None:
        """The cubin with the listing's changes, unless the verifier objects. Undoes the changes."""
        listing, code = self.listing, bytearray(self._kernel.code)
        for at, control in enumerate(listing.controls):
            if control is not self._controls[at] or listing.nodes[at] is not self._nodes[at]:
                address = at * INSTRUCTION_BYTES
                word = self._codec.encode(listing.instr(at), address)
                code[address : address + INSTRUCTION_BYTES] = word.to_bytes(
                    INSTRUCTION_BYTES, "little"
                )
        listing.replace(range(len(self._nodes)), self._nodes, self._controls)
        if code == self._kernel.code:
            return self.cubin
        if self._count_hazards(bytes(code)) - self._hazards:
            return None
        return self.cubin[: self._offset] + code + self.cubin[self._offset + len(code) :]

    def _count_hazards(self, code: bytes) -> Counter[tuple[str, str]]:
        """The input may have some, such as its unknown instructions. A candidate adds none."""
        alone = replace(self._image, kernels={self._kernel.name: replace(self._kernel, code=code)})
        return Counter((hazard.kind, hazard.detail) for hazard in verify(alone))


def _may_jump(instr: Instr) -> bool:
    word = instr.srcs[0] if instr.opcode.is_raw else None
    return isinstance(word, Imm) and word.value & _OPERATION in _FLOW_OPERATIONS


def _jumps(program: DecodedKernel) -> dict[int, list[int]]:
    """A block also ends wherever a label or a symbol says that another begins."""
    labels = [s.address for i in program.instrs for s in i.srcs if isinstance(s, Label)]
    named = [address // INSTRUCTION_BYTES - 1 for address in (*labels, *program.kernel.subroutines)]
    ends = [block[-1] for block in program.blocks.values()] + named
    return {at: program.successors(at) for at in ends if 0 <= at < len(program.instrs)}


def _pointed_at(info: bytes) -> set[int]:
    """The instructions whose offsets occur in attributes, whatever those may mean."""
    return {
        word // INSTRUCTION_BYTES
        for format, code, payload in container.unpack_attributes(info)
        if format == container.Format.SIZED and code not in container.MANAGED_CODES
        for word in container.unpack_words(payload[: len(payload) // 4 * 4])
        if word % INSTRUCTION_BYTES == 0
    }
