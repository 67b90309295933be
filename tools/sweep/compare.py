"""Builds forms with both compilers, runs them, and says how they differ."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal, NamedTuple

import numpy as np

import gass
from gass.compare.baseline import ptxas, tool
from gass.cubin.reader import read_cubin
from tools.support.nvidia import decoding_error
from tools.sweep import kernels, oracle
from tools.sweep.forms import Form
from tools.sweep.inputs import BLOCK_THREADS, BLOCKS
from tools.sweep.kernels import Batch, Buffer
from tools.sweep.ordering import promises
from tools.sweep.types import differ_in_nans_alone

Kind = Literal[
    "wrong",  # gass disagrees with both ptxas and the manual
    "failed",  # gass refused the form or crashed, or its code did not run
    "ptxas wrong",  # the manual sides with gass
    "ptxas failed",  # it accepted the form and then crashed, or its code did not run
    "unspecified",  # the manual allows any result
    "unsettled",  # the oracle does not know the instruction
    "NaN",  # the results are different NaNs
    "weaker",  # ptxas's listing promises something that gass's does not
    "stronger",
    "simulator",  # a GPU gives the same code another result
]
_ERROR: Final = re.compile(r"line (\d+); (?:error|fatal)")
_NO_INSTRUCTION: Final = Form("add.b32 r0, r0, r0")


class Difference(NamedTuple):
    kind: Kind
    form: str
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.form}: {self.detail}"


class _BatchError(Exception):
    """Some form of a batch is to blame."""

    def __init__(self, kind: Kind, error: Exception) -> None:
        self.kind, self.detail = kind, " ".join(f"{type(error).__name__}: {error}".split())


def accepted(arch: str, forms: Sequence[Form]) -> list[Form]:
    """Those in which ptxas finds no error. A last line that is wrong stops it making any code."""
    valid = list(forms)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            text, first = kernels.census(arch, [*valid, _NO_INSTRUCTION])
            Path(folder, "in.ptx").write_text(text)
            command = [tool("ptxas"), f"-arch={arch}", "in.ptx"]
            said = subprocess.run(command, capture_output=True, text=True, cwd=folder).stderr
            wrong = {int(line) - first for line in _ERROR.findall(said)}
            if not wrong or min(wrong) < 0:
                raise gass.GassError(f"ptxas cannot read the sweep's own PTX: {said[:500]}")
            valid, read_all = (
                [f for at, f in enumerate(valid) if at not in wrong],
                len(valid) in wrong,
            )
            if read_all:
                return valid


@dataclass(frozen=True)
class Sweep:
    arch: str
    seed: int = 0
    opt: int = 2
    constants: bool = False
    gpu: bool = False

    def check(self, forms: Sequence[Form]) -> list[Difference]:
        found = _isolating(self._compare_runs, [form for form in forms if form.runs])
        found += _isolating(self._compare_listings, [form for form in forms if form.listed])
        return found

    def _ours(self, text: str) -> bytes:
        try:
            return gass.compile(text, self.arch, self.opt).cubin
        except Exception as error:  # a crash is a finding too
            raise _BatchError("failed", error) from error

    def _theirs(self, text: str) -> bytes:
        try:
            return ptxas(text, self.arch).cubin
        except gass.GassError as error:
            raise _BatchError("ptxas failed", error) from error

    def _compare_listings(self, forms: Sequence[Form]) -> Iterator[Difference]:
        bare = [kernels.bare_kernel(f"k{at}", form) for at, form in enumerate(forms)]
        text = kernels.module(self.arch, bare)
        images = read_cubin(self._ours(text)), read_cubin(self._theirs(text))
        for at, form in enumerate(forms):
            ours, theirs = (promises(image, f"k{at}") for image in images)
            yield from (Difference("weaker", form.text, x) for x in sorted(theirs - ours))
            yield from (Difference("stronger", form.text, x) for x in sorted(ours - theirs))

    def _compare_runs(self, forms: Sequence[Form]) -> Iterator[Difference]:
        batch = Batch(forms, self.seed, self.constants)
        text = kernels.module(self.arch, [batch.kernel])
        ours = _simulated(our_cubin := self._ours(text), batch, "failed")
        try:
            theirs = _simulated(their_cubin := self._theirs(text), batch, "ptxas failed")
        except _BatchError:
            if len(forms) == 1:  # then the manual alone judges gass
                yield from _disputes(batch, ours, None)
            raise
        if self.gpu:
            if said := decoding_error([our_cubin, their_cubin]):
                raise _BatchError("failed", gass.GassError(f"nvdisasm cannot decode it: {said}"))
            real = _on_gpu(our_cubin, batch, "gass"), _on_gpu(their_cubin, batch, "ptxas")
            for side, simulated, results in zip(("gass", "ptxas"), (ours, theirs), real):
                yield from _unfaithful(batch, side, simulated, results)
            ours, theirs = real
        yield from _disputes(batch, ours, theirs)


def _isolating(
    compare: Callable[[Sequence[Form]], Iterator[Difference]], forms: Sequence[Form]
) -> list[Difference]:
    """Compare the forms together, and halve a batch that fails until the culprits stand alone."""
    found: list[Difference] = []
    try:
        for difference in compare(forms) if forms else ():
            found.append(difference)
    except _BatchError as error:
        if len(forms) == 1:
            return [*found, Difference(error.kind, forms[0].text, error.detail)]
        half = len(forms) // 2
        found = _isolating(compare, forms[:half]) + _isolating(compare, forms[half:])
        if error.kind == "failed" and not any(each.kind == "failed" for each in found):
            found.append(Difference(error.kind, f"{len(forms)} from {forms[0].text}", error.detail))
    return found


def _run(cubin: bytes, batch: Batch, device: str) -> Buffer:
    buffer = batch.buffer()
    arguments = [buffer, np.uint64(0), kernels.TABLE]
    gass.launch(cubin, "k", BLOCKS, BLOCK_THREADS, arguments, device=device)
    return buffer


def _simulated(cubin: bytes, batch: Batch, blame: Kind) -> Buffer:
    try:
        return _run(cubin, batch, "sim")
    except gass.GassError as error:
        raise _BatchError(blame, error) from error


def _on_gpu(cubin: bytes, batch: Batch, side: str) -> Buffer:
    """A fault ruins the context, so it ends the sweep."""
    try:
        return _run(cubin, batch, "gpu")
    except gass.LaunchError as error:
        forms = f"`{batch.forms[0].text}` to `{batch.forms[-1].text}`"
        raise gass.GassError(f"{side}'s code for {forms}: {error}") from None


def _shown(values: Sequence[int]) -> str:
    return " ".join(f"{value:#x}" for value in values)


def _unfaithful(batch: Batch, side: str, simulated: Buffer, real: Buffer) -> Iterator[Difference]:
    for form, inputs, rows in zip(batch.forms, batch.inputs, batch.outputs):
        for thread in np.flatnonzero(np.any(simulated[rows] != real[rows], axis=0))[:1]:
            given = _shown([column[thread] for column in inputs])
            results = f"{_shown(real[rows, thread])}, not {_shown(simulated[rows, thread])}"
            yield Difference("simulator", form.text, f"of {given}, {side}'s code gives {results}")


def _disputes(batch: Batch, ours: Buffer, theirs: Buffer | None) -> Iterator[Difference]:
    """For each form, the first thread with each kind of difference."""
    for form, inputs, rows in zip(batch.forms, batch.inputs, batch.outputs):
        differ = np.ones_like(ours[rows]) if theirs is None else ours[rows] != theirs[rows]
        found: dict[Kind, Difference] = {}
        for thread in np.flatnonzero(differ.any(axis=0)).tolist():
            given, mine = [column[thread] for column in inputs], ours[rows, thread].tolist()
            other = None if theirs is None else theirs[rows, thread].tolist()
            for kind in _verdicts(form, given, mine, other) - found.keys():
                source = f"{'constants among ' * batch.constants}{_shown(given)}"
                baseline = _shown(other) if other else "did not run"
                said = f"of {source}, gass gives {_shown(mine)} and ptxas {baseline}"
                found[kind] = Difference(kind, form.text, said)
        yield from found.values()


def _verdicts(form: Form, given: list[int], ours: list[int], theirs: list[int] | None) -> set[Kind]:
    types = [mark.type for mark in form.marks("=")]
    disputed = [at for at, bits in enumerate(ours) if not theirs or bits != theirs[at]]
    if theirs and all(differ_in_nans_alone(types[at], ours[at], theirs[at]) for at in disputed):
        return {"NaN"}
    if (expected := oracle.outputs(form, given)) is None:
        return {"unsettled"}
    kinds: set[Kind] = set()
    for at in disputed:
        if (right := expected[at]) is None:
            kinds.add("unspecified")
        elif not oracle.allows(right, types[at], ours[at]):
            kinds.add("wrong")
        elif theirs and not oracle.allows(right, types[at], theirs[at]):
            kinds.add("ptxas wrong")
    return kinds
