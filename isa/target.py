"""The targets: each one's resources and ABI, written as differences from the one before."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final

from gass.errors import CompileError
from gass.integers import ceil_div, round_up
from gass.isa.abi import NVIDIA_CONVENTION, CallingConvention
from gass.isa.operands import FILE_SIZES, Reg, physical

WARP_SIZE: Final = 32
MAX_BLOCK_THREADS: Final = 1024
SMALL_PARAM_BYTES: Final = 4352
"""The driver describes and places more bytes of parameters than this in another way."""
MAX_REGISTERS: Final = 255
RESERVED_REGISTERS: Final = 2
"""The hardware keeps the last two of a kernel's registers for its program counter."""
MAX_ACCESS_OFFSET: Final = 1 << 23
"""A memory instruction adds an offset from minus this up to, but not including, this."""

# Constant banks: the driver's and the parameters, `__constant__` data, and globals' addresses.
DRIVER_BANK: Final = 0
DATA_BANK: Final = 3
ADDRESS_BANK: Final = 4


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """A GPU generation. Fields that end in `_at` are byte offsets in the driver's constant bank."""

    name: str
    sm: int
    max_warps: int
    """Resident on one multiprocessor, as are `max_blocks` and `shared_per_multiprocessor`."""
    max_blocks: int
    shared_per_multiprocessor: int
    max_shared_per_block: int
    params_at: int
    descriptor_at: int | None
    """The descriptor that global accesses name, where they need one."""
    shared_window_at: int | None
    """The generic address of shared memory, or None where SR_SWINHI holds its high word."""
    constant_window_at: int
    shared_start: int
    """The offset of a block's first byte of shared memory."""
    alu_reads_constants: bool
    """Whether arithmetic may name `c[][]`, or must load it first."""
    arch_specific: bool = False
    """Whether the code is tied to this very generation, as the "a" in sm_90a says."""
    bf16_operations: frozenset[str] = frozenset()
    """The generic operations that the hardware does on bf16."""
    wide_atomics: bool = False
    """Whether there are atomics on vectors of floats, and 128-bit exchanges."""
    has_mbarrier_tx: bool = False
    """Whether the hardware keeps mbarriers, which also count the bytes that TMA has copied."""
    has_cp_async: bool = False
    has_pair_conversion: bool = False
    """Whether one instruction rounds two floats to a pair of halves."""
    has_stmatrix: bool = False
    has_mma_k16: bool = False
    """Whether mma has the shape m16n8k16 for halves."""
    has_redux: bool = False
    has_narrow_mma: bool = True
    """Whether mma takes 4-bit integers, the xor of bits and, where there is fp8, fp8."""
    has_tma: bool = False
    has_elect: bool = False
    has_wgmma: bool = False
    ldgsts_hazard_at_entry: bool = False
    """Whether a kernel's first LDGSTS must be spaced as if an access to shared memory preceded."""
    param_window_at: int | None = None
    """The generic address of the parameters, where they have one."""
    environment_at: int = 0x88
    """PTX's 32 `%envreg` registers."""
    reserved_shared_at: tuple[int, int] | None = None
    """The size of the shared memory that the driver adds, and where cooperative groups' part is."""
    block_shared_at: int | None = None
    """A bound on a block's shared memory, the driver's part included: PTX's `%aggr_smem_size`."""
    graph_at: int = 0x120
    """The handle of the device graph that the kernel runs in, or zero."""
    grid_id_at: int = 0x30
    multiprocessors_at: int = 0x10C
    has_fp8: bool = False
    """Whether the hardware converts to and from fp8."""
    block_dim_at: int = 0x0
    grid_dim_at: int = 0xC
    local_window_at: int = 0x20
    stack_pointer_at: int = 0x28
    dynamic_shared_size_at: int = 0x2C
    max_static_shared: int = 48 << 10
    max_param_bytes: int = 32764
    large_params_at: int = 0x1A80
    """Where the parameters start if they take more than `SMALL_PARAM_BYTES`."""
    max_constant_bytes: int = 64 << 10
    max_local_bytes: int = 512 << 10
    file_sizes: Mapping[str, int] = field(default_factory=FILE_SIZES.copy)
    """How many registers of each file a thread can name, less the zero register."""
    uniform_budget: int = 48
    """The uniform registers that passes may plan to keep live. The rest leave room for tuples."""
    abi: CallingConvention = NVIDIA_CONVENTION
    schedulers: int = 4
    """The warp schedulers of a multiprocessor. Each has its own registers and pipes."""
    registers_per_scheduler: int = 16384
    register_granule: int = 8
    """A thread is granted a multiple of this many registers."""
    shared_granule: int = 128
    """A block is granted a multiple of this many bytes."""

    def zero_register(self, file: str) -> Reg:
        """RZ, PT, URZ or UPT."""
        return physical(file, self.file_sizes[file])

    def registers(self, file: str) -> list[Reg]:
        return [physical(file, index) for index in range(self.file_sizes[file])]

    def params_start(self, size: int) -> int:
        """Where a kernel's parameters start, if they take `size` bytes in all."""
        return self.params_at if size <= SMALL_PARAM_BYTES else self.large_params_at

    def resident_warps(self, registers: int) -> int:
        """How many warps of a kernel with this register count fit on a multiprocessor."""
        granted = round_up(max(registers, 1), self.register_granule)
        each = self.registers_per_scheduler // (granted * WARP_SIZE)
        return min(self.max_warps, each * self.schedulers)

    def registers_for(self, warps: int) -> int:
        """The greatest register count at which `warps` warps fit on a multiprocessor."""
        each = self.registers_per_scheduler // (ceil_div(warps, self.schedulers) * WARP_SIZE)
        return min(MAX_REGISTERS, each - each % self.register_granule)

    def block_limits(self, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
        """Occupancy: how many blocks fit on a multiprocessor, by each resource that limits them."""
        warps = ceil_div(threads, WARP_SIZE)
        limits = {"warp slots": self.max_warps // warps, "block slots": self.max_blocks}
        if (by_registers := self.resident_warps(registers)) < self.max_warps:
            limits["registers"] = by_registers // warps
        if shared_bytes:
            reserved = self.shared_per_multiprocessor - self.max_shared_per_block
            granted = round_up(shared_bytes, self.shared_granule) + reserved
            limits["shared memory"] = self.shared_per_multiprocessor // granted
        return limits

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        return min(self.block_limits(threads, registers, shared_bytes).values())


_SM_75 = Target(
    name="sm_75",
    sm=75,
    max_warps=32,
    max_blocks=16,
    shared_per_multiprocessor=64 << 10,
    max_shared_per_block=64 << 10,
    params_at=0x160,
    descriptor_at=None,
    shared_window_at=0x18,
    constant_window_at=0x50,
    shared_start=0,
    alu_reads_constants=True,
)
_SM_80 = replace(
    _SM_75,
    name="sm_80",
    sm=80,
    max_warps=64,
    max_blocks=32,
    shared_per_multiprocessor=164 << 10,
    max_shared_per_block=163 << 10,
    descriptor_at=0x118,
    has_cp_async=True,
    has_pair_conversion=True,
    has_mma_k16=True,
    has_redux=True,
    reserved_shared_at=(0x114, 0x124),
    graph_at=0x130,
    bf16_operations=frozenset({"fcvt", "fadd", "fsub", "fmul", "fma", "fmin", "fmax"}),
)
_SM_86 = replace(
    _SM_80,
    name="sm_86",
    sm=86,
    max_warps=48,
    max_blocks=16,
    shared_per_multiprocessor=100 << 10,
    max_shared_per_block=99 << 10,
)
_SM_89 = replace(_SM_86, name="sm_89", sm=89, max_blocks=24, has_fp8=True)
_SM_90 = replace(
    _SM_80,
    name="sm_90",
    sm=90,
    shared_per_multiprocessor=228 << 10,
    max_shared_per_block=227 << 10,
    params_at=0x210,
    large_params_at=0x210,
    descriptor_at=0x208,
    shared_window_at=None,
    constant_window_at=0xD0,
    shared_start=0x400,
    alu_reads_constants=False,
    has_fp8=True,
    wide_atomics=True,
    has_mbarrier_tx=True,
    has_stmatrix=True,
    has_narrow_mma=False,
    has_tma=True,
    has_elect=True,
    ldgsts_hazard_at_entry=True,
    param_window_at=0x198,
    environment_at=0x40,
    reserved_shared_at=(0x114, 0x6C),
    block_shared_at=0x13C,
    graph_at=0x190,
    bf16_operations=_SM_80.bf16_operations | {"fcmp", "atomic"},
)
_SM_90A = replace(_SM_90, name="sm_90a", arch_specific=True, has_wgmma=True)

TARGETS: Final = {t.name: t for t in (_SM_75, _SM_80, _SM_86, _SM_89, _SM_90, _SM_90A)}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise CompileError(f"unknown architecture '{name}'; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
