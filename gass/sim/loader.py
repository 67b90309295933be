"""What the driver does before a kernel starts: place buffers and variables, fill constant banks."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Final

import numpy as np

from gass.cubin.image import ADDRESS_BYTES, KERNEL_BANK, Image
from gass.errors import LaunchError
from gass.integers import round_up
from gass.isa.target import ADDRESS_BANK, DATA_BANK, DRIVER_BANK
from gass.sim.external import HEAP_BYTES
from gass.sim.floats import Array
from gass.sim.machine import LaunchState
from gass.sim.memory import STACK_TOP, Memory, junk
from gass.sim.tensor_maps import MappedArray, pack_map

DESCRIPTOR: Final = 1 << 60
"""The descriptor for global accesses. Only its high word, a cache policy, may vary."""
_FIRST_EXTERNAL: Final = 0x7FF0_0000_0000

Argument = Array | np.generic | bytes | MappedArray


class Loader:
    """Reserves memory when it is made. `fill` needs the memory to be committed."""

    def __init__(self, image: Image, launch: LaunchState, memory: Memory) -> None:
        self._image, self._launch, self._memory = image, launch, memory
        self._contents: list[tuple[int, bytes | Array]] = []
        self._buffers: list[tuple[int, Array]] = []
        self.externals: dict[int, str] = {}

    def reserve(self, args: Sequence[Argument], dynamic_shared: int) -> None:
        self._bank(DRIVER_BANK, self._driver_bank(self._parameters(args), dynamic_shared))
        self._bank(KERNEL_BANK, self._launch.kernel.constants)
        self._variables()

    def fill(self) -> None:
        for place, data in self._contents:
            self._memory.bytes[place : place + len(data)] = np.frombuffer(data, np.uint8)

    def copy_back(self) -> None:
        for place, buffer in self._buffers:
            if buffer.flags.writeable:
                buffer[:] = self._memory.bytes[place : place + len(buffer)]

    def _bank(self, bank: int, data: bytes) -> int:
        place = self._memory.reserve_bank(bank, len(data))
        self._contents.append((place, data))
        return place

    def _parameters(self, args: Sequence[Argument]) -> list[bytes]:
        kernel = self._launch.kernel
        if len(args) != len(kernel.params):
            raise LaunchError(
                f"{kernel.name} takes {len(kernel.params)} arguments, not {len(args)}"
            )
        buffers = {}
        arg: Argument
        for index, given in enumerate(args):
            arg = given.array if isinstance(given, MappedArray) else given
            where = f"argument {index} of {kernel.name}"
            if not isinstance(arg, np.ndarray | np.generic | bytes):
                raise LaunchError(f"{where} must be a NumPy array, a NumPy scalar or bytes")
            if isinstance(arg, np.ndarray):
                if not arg.flags.forc or arg.dtype.hasobject:
                    raise LaunchError(f"{where} must be a contiguous array of plain data")
                buffers[index] = arg.ravel(order="K").view(np.uint8)
        addresses = self._place_buffers(buffers)

        values = []
        for index, (arg, param) in enumerate(zip(args, kernel.params)):
            if isinstance(arg, MappedArray):
                value = pack_map(addresses[index], arg.tiling)
            elif index in addresses:
                value = struct.pack("<Q", addresses[index])
            else:
                value = arg if isinstance(arg, bytes) else arg.tobytes()
            if len(value) != param.size:
                sizes = f"{param.size} bytes, not {len(value)}"
                raise LaunchError(f"argument {index} of {kernel.name} must have {sizes}")
            values.append(value)
        return values

    def _place_buffers(self, buffers: dict[int, Array]) -> dict[int, int]:
        """Give each buffer an address. Those that overlap on the host share an allocation."""
        starts = {index: buffer.ctypes.data for index, buffer in buffers.items()}
        groups: list[tuple[int, int, list[int]]] = []
        for index in sorted(starts, key=starts.__getitem__):
            start, end, members = starts[index], starts[index] + len(buffers[index]), [index]
            if groups and start < groups[-1][1]:
                start, earlier_end, earlier = groups.pop()
                end, members = max(end, earlier_end), earlier + members
            groups.append((start, end, members))

        addresses = {}
        for start, end, members in sorted(groups, key=lambda group: min(group[2])):
            address, place = self._memory.allocate(end - start)
            for index in members:
                offset = starts[index] - start
                addresses[index] = address + offset
                self._buffers.append((place + offset, buffers[index]))
        self._contents += self._buffers
        return addresses

    def _driver_bank(self, values: list[bytes], dynamic_shared: int) -> bytes:
        launch, target, windows = self._launch, self._launch.target, self._memory.windows
        size = launch.kernel.param_bytes
        params_at = target.params_start(size)
        # Code may read a whole word to get at the last parameter's bytes.
        bank = bytearray(junk(params_at + round_up(size, 8)))
        for at, layout, *fields in (
            (target.block_dim_at, "<3I", *launch.block),
            (target.grid_dim_at, "<3I", *launch.grid),
            (target.stack_pointer_at, "<I", STACK_TOP),
            (target.dynamic_shared_size_at, "<I", dynamic_shared),
            (target.multiprocessors_at, "<I", 1),
            (target.grid_id_at, "<Q", 1),
            (target.reserved_shared_at and target.reserved_shared_at[0], "<I", 0),
            (target.graph_at, "<Q", 0),
            (target.block_shared_at, "<I", target.shared_per_multiprocessor),
            (target.descriptor_at, "<Q", DESCRIPTOR),
            (target.shared_window_at, "<Q", windows["shared"]),
            (target.local_window_at, "<Q", windows["local"]),
            (target.constant_window_at, "<Q", windows["constant"]),
        ):
            if at is not None:
                struct.pack_into(layout, bank, at, *fields)
        for param, value in zip(launch.kernel.params, values):
            start = params_at + param.offset
            bank[start : start + param.size] = value
        if target.param_window_at is not None:  # the same bytes, at a generic address
            address, place = self._memory.allocate(len(bank))
            first = address + params_at
            struct.pack_into("<2Q", bank, target.param_window_at, first, first + size - 1)
            self._contents.append((place, bytes(bank)))
        return bytes(bank)

    def _variables(self) -> None:
        image, memory = self._image, self._memory
        constants = self._bank(DATA_BANK, image.constant_bank())
        addresses, places = {}, {}
        for name, variable in image.variables.items():
            if name in image.constant_offsets:
                offset = image.constant_offsets[name]
                addresses[name] = memory.windows["constant"] + offset
                places[name] = constants + offset
            else:
                addresses[name], places[name] = memory.allocate(variable.size)
                self._contents.append((places[name], variable.data or b""))

        if "malloc" in image.addresses:
            memory.heap, _ = memory.allocate(HEAP_BYTES)

        def address_of(name: str) -> int:
            if name not in addresses:
                addresses[name] = _FIRST_EXTERNAL + (len(self.externals) << 8)
                self.externals[addresses[name]] = name
            return addresses[name]

        for name, variable in image.variables.items():
            for offset, pointee, addend in variable.pointers:
                pointer = (address_of(pointee) + addend) % (1 << 64)
                self._contents.append((places[name] + offset, struct.pack("<Q", pointer)))
            for piece in variable.address_bytes:
                byte = piece.of(address_of(piece.pointee))
                self._contents.append((places[name] + piece.offset, bytes([byte])))
        slots = [address_of(name).to_bytes(ADDRESS_BYTES, "little") for name in image.addresses]
        self._bank(ADDRESS_BANK, b"".join(slots))
