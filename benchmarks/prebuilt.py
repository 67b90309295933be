"""Tile kernels in a folder: built on any machine, to be timed on one whose GPU's time is dear."""

import json
import multiprocessing
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from gass.compare import baseline
from gass.errors import GassError
from gass.tile.compiler import compile
from gass.tile.emit.kernel import Emitted
from gass.tile.emit.role import MapSpec
from gass.tile.heuristics import Choice
from gass.tile.launcher import Launcher
from gass.tile.problems import Problem
from gass.tile.text import parse


@dataclass(frozen=True)
class Variant:
    """One way to build one case."""

    case: str
    name: str
    problem: Problem
    choice: Choice
    arch: str = "sm_90a"
    by_ptxas: bool = False

    def __str__(self):
        return f"{self.case}: {self.name}"


def name_of(choice, usual):
    """What sets a choice apart from the usual one."""
    mine, its = (asdict(each.options) | {"block": each.block} for each in (choice, usual))
    return ", ".join(f"{key} {value}" for key, value in mine.items() if value != its[key])


def build(variants, folder, jobs=1):
    """Add the variants to the folder. One that cannot be built is kept with its error."""
    folder.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        for variant, (facts, cubin) in zip(variants, pool.imap(_build, variants)):
            stem = re.sub(r"\W+", "-", str(variant))
            (folder / f"{stem}.cubin").write_bytes(cubin)
            (folder / f"{stem}.json").write_text(json.dumps(facts))
            said = facts.get("error") or "{spill_bytes} bytes spilled".format(**facts)
            print(f"{variant}: {said}", flush=True)


def _build(variant):
    facts = {"case": variant.case, "name": variant.name, "choice": asdict(variant.choice)}
    try:
        program = variant.problem.program(variant.choice)
        kernel = compile(program, variant.arch, variant.choice.options)
        if variant.by_ptxas:
            made = baseline.build(kernel.llvm.encode(), variant.arch)
            cubin, spilled = made.cubin, made.spill_bytes[program.name]
        else:
            cubin, spilled = kernel.module.cubin, kernel.module.kernels[program.name].spill_bytes
    except GassError as error:
        return facts | {"error": f"not built: {error}"}, b""
    if kernel._plan:
        facts["interval"] = kernel._plan.solution.schedule.interval
    launch = asdict(kernel._emitted) | {"llvm": ""}
    return facts | {"spill_bytes": spilled, "program": str(program), "launch": launch}, cubin


def load(folder, case):
    """By name, the facts of each of a case's variants, and its launcher or None."""
    found = {}
    for path in sorted(Path(folder).glob("*.json")):
        facts = json.loads(path.read_text())
        if facts.pop("case") == case:
            launcher = None if "error" in facts else _launcher(facts, path.with_suffix(".cubin"))
            name = facts.pop("name")
            found[name] = facts, launcher
    return dict(sorted(found.items()))


def _launcher(facts, cubin):
    launch = facts.pop("launch")
    maps = tuple(MapSpec(**spec | {"box": tuple(spec["box"])}) for spec in launch.pop("maps"))
    return Launcher(parse(facts.pop("program")), Emitted(**launch, maps=maps), cubin.read_bytes())
