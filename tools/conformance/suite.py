"""The folder of kernels, and the file of their outputs.

The folder has `suite.json`, which says what each row of each kernel's output means, and
`kernels.npz`. Inputs come from the seed, but are stored too: NumPy's streams may change.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import lzma
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Final, TypeVar

import numpy as np

import gass
from gass.cubin.reader import read_cubin
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.opcodes import OPCODES
from gass.isa.target import MAX_BLOCK_THREADS, WARP_SIZE
from tools.conformance import distances, forms, mma, values
from tools.conformance.census import form_of
from tools.conformance.harness import CODEC, TARGET, Harness, Probe, control_for, loaded_from
from tools.support.disassembler import disassemble

_FORMAT: Final = 1
_FORMS_PER_KERNEL: Final = 200
_LARGE_PER_KERNEL: Final = 8
_PAIRS_PER_KERNEL: Final = 40
_FORM_BLOCK: Final = 512
_T = TypeVar("_T")


@dataclass
class ProbeLaunch:
    name: str
    kernel: str
    pool: str
    grid: int
    block: int
    rows: int


@dataclass
class FormCase:
    launch: str
    form: str
    text: str
    emitted: bool
    rows: list[int]
    columns: dict[str, int]
    """Of the pool, for each source register."""


@dataclass
class PairCase:
    kernel: str
    pair: distances.Pair
    rows: list[int]
    """For each of the pair's distances."""


@dataclass
class Suite:
    launches: list[ProbeLaunch] = field(default_factory=list)
    forms: list[FormCase] = field(default_factory=list)
    pairs: list[PairCase] = field(default_factory=list)
    unprobed: list[str] = field(default_factory=list)
    """Forms that the compiler emits, and that have no probe."""
    cubins: dict[str, bytes] = field(default_factory=dict)
    pools: dict[str, values.Words] = field(default_factory=dict)

    def digest(self) -> str:
        parts = [*self.cubins.values(), *(pool.tobytes() for pool in self.pools.values())]
        return hashlib.sha1(b"".join(parts)).hexdigest()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        index = {
            "format": _FORMAT,
            "unprobed": self.unprobed,
            **{
                key: list(map(asdict, getattr(self, key))) for key in ("launches", "forms", "pairs")
            },
        }
        (folder / "suite.json").write_text(json.dumps(index))
        arrays: dict[str, Any] = {k: np.frombuffer(v, np.uint8) for k, v in self.cubins.items()}
        np.savez_compressed(folder / "kernels.npz", **(arrays | self.pools))

    @staticmethod
    def load(folder: Path) -> Suite:
        index = json.loads((folder / "suite.json").read_text())
        if index["format"] != _FORMAT:
            raise gass.GassError(f"{folder} has format {index['format']}, not {_FORMAT}")
        with np.load(folder / "kernels.npz") as file:
            arrays = dict(file)
        pools = {name: arrays.pop(name) for name in values.POOLS}
        return Suite(
            [ProbeLaunch(**launch) for launch in index["launches"]],
            [FormCase(**case) for case in index["forms"]],
            [PairCase(c["kernel"], distances.Pair(**c["pair"]), c["rows"]) for c in index["pairs"]],
            index["unprobed"],
            {name: array.tobytes() for name, array in arrays.items()},
            pools,
        )


@dataclass
class Recording:
    """What a device gave for each launch, or why it gave nothing."""

    suite: str
    device: str
    outputs: dict[str, values.Words] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        def packed(output: values.Words) -> Any:
            return np.frombuffer(lzma.compress(output.tobytes(), preset=2), np.uint8)

        shapes = {name: output.shape for name, output in self.outputs.items()}
        index = [_FORMAT, self.suite, self.device, shapes, self.failures]
        with ThreadPoolExecutor() as pool, path.open("wb") as file:
            arrays = dict(zip(self.outputs, pool.map(packed, self.outputs.values())))
            np.savez(file, index=json.dumps(index), **arrays)

    @staticmethod
    def load(path: Path) -> Recording:
        with np.load(path) as file:
            version, suite, device, shapes, failures = json.loads(str(file["index"]))
            if version != _FORMAT:
                raise gass.GassError(f"{path} has format {version}, not {_FORMAT}")
            outputs = {
                name: np.frombuffer(lzma.decompress(file[name]), np.uint32).reshape(shape)
                for name, shape in shapes.items()
            }
        return Recording(suite, device, outputs, failures)


def _chunks(items: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _undecodable(words: list[int]) -> set[int]:
    texts = disassemble(words, TARGET.name)
    return {w for w, text in zip(words, texts) if not text or "INVALID" in text or "???" in text}


def _encoded(instr: Instr) -> int:
    instr = instr.copy()
    instr.control = control_for(instr)
    return CODEC.encode(instr)


def _add_forms(suite: Suite, probes: list[tuple[str, Probe]], emitted: bool) -> None:
    """Each kernel has one opcode, so that a fault tells which."""
    groups = defaultdict(list)
    for form, probe in probes:
        groups[probe.subject.op, probe.pool].append((form, probe))
    for (op, pool), group in groups.items():
        large = OPCODES[op].is_wgmma or OPCODES[op].is_wgmma_sync
        most = 1 if op == "EXIT" else _LARGE_PER_KERNEL if large else _FORMS_PER_KERNEL
        block = mma.WARPGROUP_BLOCK if large else _FORM_BLOCK
        for number, chunk in enumerate(_chunks(group, most)):
            name, harness = f"{'emitted' if emitted else 'table'}_{op}_{pool}_{number}", Harness()
            for form, probe in chunk:
                rows = harness.add_probe(probe)
                read = [(repr(reg), loaded_from(reg)) for reg in probe.subject.read()]
                columns = {reg: column for reg, column in read if column is not None}
                text = CODEC.format(probe.subject, complete=True)
                suite.forms.append(FormCase(name, form, text, emitted, rows, columns))
            suite.cubins[name] = harness.finish(name)
            shape = values.THREADS // block, block
            suite.launches.append(ProbeLaunch(name, name, pool, *shape, max(harness.rows, 1)))


def _add_pairs(suite: Suite, pairs: list[distances.Pair]) -> None:
    for number, chunk in enumerate(_chunks(pairs, _PAIRS_PER_KERNEL)):
        name, harness = f"distances_{number}", Harness()
        harness.add(*distances.PROLOGUE)
        for pair in chunk:
            rows = [distances.emit(harness, pair, distance) for distance in pair.distances()]
            suite.pairs.append(PairCase(name, pair, rows))
        suite.cubins[name] = harness.finish(name)
        for block in WARP_SIZE, MAX_BLOCK_THREADS:
            suite.launches.append(
                ProbeLaunch(f"{name}_by_{block}", name, "timing", 1, block, harness.rows)
            )


def _refuse_undecodable(suite: Suite) -> None:
    words: dict[int, str] = {}
    for name, cubin in suite.cubins.items():
        code = read_cubin(cubin).kernels[name].code
        distinct = dict.fromkeys(_chunks(code, INSTRUCTION_BYTES))
        words |= {int.from_bytes(word, "little"): name for word in distinct}
    if refused := sorted(_undecodable(list(words))):
        word = refused[0]
        raise gass.GassError(
            f"nvdisasm refuses {CODEC.format(CODEC.decode(word))} in {words[word]}"
        )


def build(emitted: list[Instr], seed: int, every: int = 1, table: bool = True) -> Suite:
    """With `every`, only one in so many of the table's forms and of the pairs.

    Without `table`, only the emitted forms: some of the others are illegal on a GPU.
    """
    rng = random.Random(seed)
    suite = Suite(pools={pool: values.make_pool(pool, seed) for pool in values.POOLS})
    suite.unprobed = [form_of(instr) for instr in emitted if not forms.can_probe(instr)]

    def probes(examples: Iterator[Instr]) -> list[tuple[str, Probe]]:
        return [(form_of(e), probe) for e in examples for probe in forms.probes_of(e, rng)]

    _add_forms(suite, probes(filter(forms.can_probe, emitted)), emitted=True)
    _add_pairs(suite, distances.pairs()[::every])
    # The table lets modifiers combine freely, and nvdisasm knows which combinations exist.
    listed = probes(itertools.islice(forms.table_examples(rng), 0, None, every)) if table else []
    words = [_encoded(probe.subject) for _, probe in listed]
    refused = _undecodable(words) if words else set()
    _add_forms(suite, [p for p, word in zip(listed, words) if word not in refused], emitted=False)
    _refuse_undecodable(suite)
    return suite
