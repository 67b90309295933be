"""Make one mutant from its kind and its number, give it to gass, and judge what happens."""

from __future__ import annotations

import signal
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from types import FrameType
from typing import Final, NamedTuple

import gass
from gass.asm.listing import disassemble
from gass.cubin.reader import read_cubin
from gass.manager.reading import read_program
from gass.manager.runner import run_passes
from gass.pipeline import passes_to_come
from gass.verify import verify
from tools.mutate_inputs.mutations import mutate_bytes, mutate_text

KINDS: Final = ("ll", "bc", "ptx", "sass", "mir", "cubin")
GOOD_OUTCOMES: Final = ("result", "error", "contained")
"""`contained` is an error too, given after LLVM's process died."""

_SEEDS: Final = Path(__file__).with_name("seeds")
_ARCH: Final = "sm_86"
_CUBIN_ARCHS: Final = ("sm_75", "sm_90")
_MIR_STAGES: Final = ("translate-llvm", "select", "schedule", "allocate-registers", "link-returns")
_PATIENCE_SECONDS: Final = 120


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""


class _Hang(BaseException):
    """Not an `Exception`, which gass would catch."""


@cache
def seeds(kind: str) -> list[bytes]:
    """The valid inputs of a kind: those written by hand, and what is made from them."""
    written = [path.read_bytes() for path in sorted(_SEEDS.glob(f"*.{kind}"))]
    match kind:
        case "bc":
            import llvmlite.binding as llvm

            texts = (text.decode() for text in seeds("ll"))
            return [llvm.parse_assembly(t, llvm.create_context()).as_bitcode() for t in texts]
        case "sass":
            return written + [gass.compile(text, _ARCH).sass.encode() for text in seeds("ll")]
        case "mir":
            return [stage for text in seeds("ll") for stage in _stages(text)]
        case "cubin":
            return [gass.compile(text, arch).cubin for text in seeds("ll") for arch in _CUBIN_ARCHS]
    return written


def _stages(source: bytes) -> list[bytes]:
    program, texts = read_program(source, _ARCH), {}
    for step in passes_to_come(gass.Pipeline(), program):
        run_passes(program, [step])
        texts[step.name] = program.text().encode()
    return [texts[name] for name in _MIR_STAGES]


def mutant(kind: str, number: int) -> bytes:
    rng = Random(f"{kind} {number}")
    mutate = mutate_bytes if kind in ("bc", "cubin") else mutate_text
    return mutate(rng.choice(seeds(kind)), rng)


def use(path: Path) -> bytes:
    """Do with a file what the commands would. Gives the cubin."""
    if path.suffix == ".sass":
        return gass.assemble(path).cubin
    if path.suffix != ".cubin":
        return gass.compile(path, _ARCH).cubin
    image = read_cubin(path.read_bytes())
    disassemble(image, warn=lambda message: None)
    verify(image)
    return path.read_bytes()


def judge(path: Path) -> Verdict:
    try:
        _with_patience(lambda: use(path))
    except _Hang as error:
        return Verdict("hang", _place(error))
    except gass.GassError as error:
        return _judge_error(error, path)
    except Exception as error:
        return Verdict("traceback", _place(error))
    return Verdict("result")


def _judge_error(error: gass.GassError, path: Path) -> Verdict:
    message, cause = str(error), error.__cause__
    blames_gass = isinstance(error, gass.InternalError)
    if blames_gass or "cannot be compiled: " in message:  # what MIR gets where a pass fails
        if cause is not None and not isinstance(cause, gass.GassError):
            return Verdict("crash", _place(cause))
        if blames_gass:
            return Verdict("internal error", message)
    if path.suffix != ".cubin" and path.name not in message:  # read_cubin is given no name
        return Verdict("unlocated", message)
    return Verdict("contained" if "LLVM gave up" in message else "error", message)


def _with_patience(work: Callable[[], object]) -> None:
    def give_up(number: int, frame: FrameType | None) -> None:
        raise _Hang

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_PATIENCE_SECONDS)
    try:
        work()
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if "/gass/" in frame.filename][-1]
    return f"{type(error).__name__} at {frame.filename.rpartition('/gass/')[2]}:{frame.lineno}"
