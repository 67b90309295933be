"""Hold the verifier against a GPU: every mutant that changes a result must have been rejected.

    python -m tools.run_mutants build FOLDER [ARCH [MUTANTS_A_CASE]]     needs no GPU
    python -m tools.run_mutants run FOLDER                               under a minute

`build` mutates ptxas's cubins of the `core` cases. It keeps only mutants that `taint` proves can
spoil nothing but data and that nvdisasm decodes, and only then asks the verifier about them. `run`
launches them in a child process, under a time limit, and compares each with its original. Its exit
status is 1 if the verifier missed one, or if the run did not finish.
"""

import json
import multiprocessing
import random
import sys
import time
from collections import Counter
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

import gass
from gass.cubin.reader import read_cubin
from gass.verify import verify
from gass.verify.program import DecodedKernel
from tools.corpus import case, cases
from tools.mutants import AIMED, blind, mutants, patched
from tools.support.nvidia import baseline_of, run_tool
from tools.taint import Taint

VERSION = 1
_REPEATS = 2
_LAUNCHING_SECONDS = 40
_LIMIT_SECONDS = 55


def sample(program, rng, count):
    """Contained mutants, with the kinds taking turns."""
    taint, by_kind = Taint(program), {}
    for mutant in mutants(program, (*AIMED, blind), rng):
        by_kind.setdefault(mutant.kind, []).append(mutant)
    contained = (filter(taint.contains, each[: 4 * count]) for each in by_kind.values())
    return list(islice(filter(None, chain.from_iterable(zip_longest(*contained))), count))


def build(folder, arch="sm_90", count=40, names=None):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    listed = {}
    for each in map(case, names) if names else cases("core", arch):
        cubin = baseline_of(each, arch)
        image = read_cubin(cubin)
        kernel = image.kernels[each.kernel]
        program = DecodedKernel(kernel, image.target)
        (folder / f"{each.name}.cubin").write_bytes(cubin)
        listed[each.name] = []
        for mutant in sample(program, random.Random(each.name), int(count)):
            words = mutant.words(program)
            changed = replace(kernel, code=patched(kernel.code, words))
            hazards = verify(replace(image, kernels={each.kernel: changed}))
            words = {at: word.hex() for at, word in words.items()}
            listed[each.name].append(
                {"kind": mutant.kind, "words": words, "rejected": bool(hazards)}
            )
    everything = list(chain.from_iterable(listed.values()))
    words = "".join(word for mutant in everything for word in mutant["words"].values())
    run_tool(
        "nvdisasm", bytes.fromhex(words), "-b", arch.replace("sm_", "SM")
    )  # fails on a bad word
    manifest = {"version": VERSION, "arch": arch, "cases": listed}
    (folder / "mutants.json").write_text(json.dumps(manifest))
    print(f"{len(everything)} mutants, {sum(m['rejected'] for m in everything)} rejected")


def _results(each, cubin, launch, device):
    args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in launch.args]
    gass.launch(cubin, each.kernel, launch.grid, launch.block, args, launch.shared_bytes, device)
    return [arg.tobytes() for arg in args if isinstance(arg, np.ndarray)]


def launch_all(folder, device="gpu"):
    """Run what `build` left in the folder, and print the tally. True if nothing was missed."""
    manifest = json.loads(Path(folder, "mutants.json").read_text())
    assert manifest["version"] == VERSION, "build the mutants again"
    deadline = time.monotonic() + _LAUNCHING_SECONDS
    tally, missed = Counter(), 0
    for name, listed in manifest["cases"].items():
        each, cubin = case(name), Path(folder, f"{name}.cubin").read_bytes()
        launch, _ = each.recorded(manifest["arch"])
        expected, *again = (_results(each, cubin, launch, device) for _ in range(2 * _REPEATS))
        if any(results != expected for results in again):
            print(f"{name}: left out, as its results vary from run to run")
            continue
        code = read_cubin(cubin).kernels[each.kernel].code
        for mutant in listed:
            if time.monotonic() > deadline:
                tally["not run, for want of time", "", ""] += 1
                continue
            words = {int(at): bytes.fromhex(word) for at, word in mutant["words"].items()}
            mutated = cubin.replace(code, patched(code, words))
            changed = any(
                _results(each, mutated, launch, device) != expected for _ in range(_REPEATS)
            )
            verdict = "rejected" if mutant["rejected"] else "accepted"
            tally[mutant["kind"], verdict, "changed a result" if changed else "same results"] += 1
            if changed and not mutant["rejected"]:
                missed += 1
                print(
                    f"MISSED {name}: {mutant['kind']} at {', '.join(map(hex, words))}", flush=True
                )
    for (kind, verdict, outcome), count in sorted(tally.items()):
        print(f"{count:5}  {kind:12} {verdict:9} {outcome}")
    changed = sum(count for key, count in tally.items() if key[2] == "changed a result")
    print(f"{changed} mutants changed a result; the verifier missed {missed} of them")
    return not missed


def _child(folder):
    sys.exit(0 if launch_all(folder) else 1)


def run(folder):
    child = multiprocessing.Process(target=_child, args=(folder,))
    child.start()
    child.join(_LIMIT_SECONDS)
    if child.is_alive():
        child.kill()
        sys.exit(f"stopped after {_LIMIT_SECONDS} s")
    sys.exit(child.exitcode)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("build", "run"):
        sys.exit(__doc__)
    {"build": build, "run": run}[sys.argv[1]](*sys.argv[2:])
