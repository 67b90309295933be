"""Cubins in which ptxas has translated each line of provocations.txt."""

import hashlib
import re
import subprocess
import tempfile
from itertools import product
from pathlib import Path

from tools.support.nvidia import tool

_CACHE = Path(__file__).resolve().parents[2] / "build" / "provoked"
_VPRINTF = ".extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 values);"
_BITS = {"h": 16, "r": 32, "l": 64}
_LINES_PER_KERNEL = 12
_PARAMETER_BYTES = 4000


def lines(arch):
    for line in Path(__file__).with_name("provocations.txt").read_text().splitlines():
        since, line = re.fullmatch(r"(?:(sm_\d+): )?(.*)", line).groups("")
        if line and not line.startswith("#") and arch >= since:
            parts = re.split(r"<(.*?)>", line)
            options = [part.split(",") if i % 2 else [part] for i, part in enumerate(parts)]
            yield from ("".join(chosen).replace("\\", ",") for chosen in product(*options))


def statement(line, number, uniform, outlives=lambda index: False, source=None):
    """`line` with its results stored, and its inputs loaded: from parameters if `uniform`.

    An input that `outlives` the line is stored too. `source(bits)` can stand in for the load.
    """
    before, after, results = [], [], []

    def operand(found):
        if found[0] == "%last":
            return results[-1]
        index, kind = len(before), found[2]
        name, bits, at = f"v{index}", _BITS.get(kind, 32), 8 * (40 * number + index)
        word = f"w{index}" if kind == "p" else name
        setup = f".reg .b{bits} {word}; " + f".reg .pred {name}; " * (kind == "p")
        if found[1] == "=":
            results.append(name)
        elif uniform(index):
            setup += f"ld.param.b{bits} {word}, [values+{at}]; "
        elif source:
            setup += f"mov.b{bits} {word}, {source(bits)}; "
        else:
            setup += f"ld.volatile.global.b{bits} {word}, [base+{at}]; "
        if found[1] != "%" or outlives(index):
            after.append(f"selp.b32 {word}, 1, 0, {name}; " * (kind == "p"))
            after.append(f"st.volatile.global.b{bits} [base+{at}], {word}; ")
        before.append(setup + f"setp.gt.s32 {name}, {word}, 5; " * (found[0] == "%p"))
        return name

    text = re.sub(r"%last|([%=&])([hrlp])\b", operand, line) + ";" * (line[0] != "{")
    return f"{{ {''.join(before)}{text} {''.join(after)}}}"


def module(chosen, arch, uniform):
    """PTX with each of `chosen` on a line of its own, and the number of that line."""
    text, numbers = [f".version 8.7 .target {arch} .address_size 64", _VPRINTF], {}
    for first in range(0, len(chosen), _LINES_PER_KERNEL):
        text.append(
            f".entry k{first}(.param .b64 out, .param .align 8 .b8 values[{_PARAMETER_BYTES}])"
            " .maxntid 128 .minnctapersm 1 { .reg .b64 base, lane; ld.param.b64 base, [out];"
            " cvt.u64.u32 lane, %tid.x; mad.lo.u64 base, lane, 4096, base;"
        )
        for number, line in enumerate(chosen[first : first + _LINES_PER_KERNEL]):
            text.append(statement(line, number, uniform))
            numbers[len(text)] = line
        text.append("ret; }")
    return "\n".join(text), numbers


INPUTS = {
    "vector": lambda index: False,
    "mixed": lambda index: index % 2 == 0,
    "uniform": lambda index: True,
}


def provoked(arch, inputs, opt=3):
    """The cubin for one of `INPUTS`."""
    return accepted(list(lines(arch)), lambda some: module(some, arch, INPUTS[inputs]), arch, opt)


def accepted(chosen, write, arch, opt=3):
    """A cubin, kept under build/, of the lines that ptxas accepts. `write` is like `module`."""
    key = f"{tool('ptxas')} {opt} {write(chosen)[0]}"
    kept = _CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.cubin"
    while not kept.exists():
        ptx, numbers = write(chosen)
        with tempfile.TemporaryDirectory() as folder:
            source, cubin = Path(folder, "in.ptx"), Path(folder, "out.cubin")
            source.write_text(ptx)
            command = [tool("ptxas"), f"-arch={arch}", f"-O{opt}", source, "-o", cubin]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode == 0:
                _CACHE.mkdir(parents=True, exist_ok=True)
                kept.write_bytes(cubin.read_bytes())
                break
        rejected = {numbers.get(int(n)) for n in re.findall(r"line (\d+); error", done.stderr)}
        assert rejected - {None}, done.stderr
        chosen = [line for line in chosen if line not in rejected]
    return kept.read_bytes()
