import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gass
from gass.cli.ptxas import main
from gass.cubin.reader import read_cubin
from tools.support.nvidia import tool

HEADER = ".version 8.7\n.target sm_75\n.address_size 64\n"


def kernel(body):
    return f"""{HEADER}.visible .entry k(.param .u64 p) {{
        .reg .f32 %f<64>;
        .reg .b64 %p;
        ld.param.u64 %p, [p];
        {body}
        ret;
    }}"""


# (1 + 2^-12)^2 - 1 keeps its last bit only if the multiply and the add fuse.
SQUARE = kernel("""
    ld.global.f32 %f0, [%p];
    mul.f32 %f0, %f0, %f0;
    add.f32 %f0, %f0, 0fBF800000;
    st.global.f32 [%p], %f0;""")
FUSED, UNFUSED = 2**-11 + 2**-24, 2**-11
CROWDED = kernel(
    "".join(f"ld.volatile.global.f32 %f{n}, [%p+{4 * n}];" for n in range(40))
    + "".join(f"st.volatile.global.f32 [%p], %f{n};" for n in range(40))
)
TEXTURE = kernel(".reg .b32 %r; txq.width.b32 %r, [%p]; st.global.b32 [%p], %r;")


@pytest.fixture
def ptxas(tmp_path, monkeypatch, capsys):
    """Run a command line where IN holds some PTX. Gives the status and all that was printed."""
    monkeypatch.chdir(tmp_path)
    for variable in ("GASS_LOG", "GASS_DUMP", "GASS_FALLBACK_PTXAS"):
        monkeypatch.delenv(variable, raising=False)

    def run(line, ptx=SQUARE):
        Path("IN").write_text(ptx)
        with pytest.raises(SystemExit) as exit_:
            main(shlex.split(line))
        return exit_.value.code, "".join(capsys.readouterr())

    return run


def squared(path="OUT"):
    x = np.array([1 + 2**-12], np.float32)
    gass.launch(Path(path).read_bytes(), "k", 1, 1, [x], device="sim")
    return x[0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-lineinfo -v --gpu-name=sm_90a IN -o OUT", FUSED),
        ("-lineinfo -suppress-debug-info --fmad=false -v --gpu-name=sm_90a IN -o OUT", UNFUSED),
        ("-g -v --opt-level 0 '' --gpu-name=sm_90a IN -o OUT", FUSED),
        ("-lineinfo -v --regAllocOptLevel=2 --gpu-name=sm_90a IN -o OUT", FUSED),
        ("-split-compile=2 -arch=sm_90a -m64 --Ofast-compile=max IN -o OUT", FUSED),
        ("IN -o OUT -arch=sm_90a --warn-on-spills", FUSED),
        ("IN -o OUT -arch=sm_90a --warn-on-spills -O0 --generate-line-info --device-debug", FUSED),
        ("-arch sm_90a -m64 -O 3 -fmad false -maxrregcount 32 --output-file=OUT IN", UNFUSED),
    ],
)
def test_the_command_lines_of_triton_and_xla(ptxas, line, expected):
    assert ptxas(line)[0] == 0
    assert read_cubin(Path("OUT").read_bytes()).target.name == "sm_90a"
    assert squared() == expected


def test_the_version_satisfies_triton_and_xla_and_says_that_it_is_gass(ptxas, monkeypatch):
    status, said = ptxas("--version")
    assert status == 0 and said.startswith(f"gass-ptxas: this is gass-{gass.__version__}-")
    assert re.search(r"release (\d+\.\d+)", said)[1] == "12.8"
    assert re.search(r"\bV(\d+)\.(\d+)\.(\d+)\b", said).groups() == ("12", "8", "0")
    monkeypatch.setenv("GASS_FALLBACK_PTXAS", "ptxas")
    assert ptxas("--version")[1] != said  # it is Triton's cache key


def test_xla_can_ask_for_the_version_of_ptx(ptxas):
    status, said = ptxas("--input-as-string '.version 99.99'")
    assert status == 1 and said.split("'")[1::2] == ["8.7"]


def test_resources_and_spills_are_reported_in_ptxas_words(ptxas):
    line = "IN -o OUT -arch=sm_86 --warn-on-spills"
    assert ptxas(line, CROWDED) == (0, "")
    status, said = ptxas(f"{line} -v --maxrregcount=24", CROWDED)
    assert status == 0 and "Used 24 registers" in said
    assert re.search(r"warning.*Registers are spilled.*function 'k', [1-9]\d* bytes spill", said)
    assert ptxas(f"{line} --maxrregcount=24 -w", CROWDED) == (0, "")
    assert ptxas(f"{line} --maxrregcount=24 -Werror", CROWDED)[0] == 1


@pytest.mark.parametrize(
    ("line", "ptx", "status", "message"),
    [
        ("IN -o OUT -arch=sm_86 --def-load-cache=cg", SQUARE, 2, "--def-load-cache is not supp"),
        ("IN -o OUT -arch=sm_86 -c", SQUARE, 1, "--compile-only asks for relocatable code"),
        ("IN -o OUT -arch=sm_86 -ewp", SQUARE, 1, "asks for relocatable code"),
        ("IN -o OUT -arch=sm_86 -O4", SQUARE, 2, "-O cannot be '4'"),
        ("IN -o OUT -arch=sm_86 -m32", SQUARE, 2, "-m cannot be '32'"),
        ("IN -o OUT -arch=sm_86 -v=1", SQUARE, 2, "-v cannot be '1'"),
        ("IN -o OUT -arch", SQUARE, 2, "-arch needs a value"),
        ("IN -o OUT", SQUARE, 2, "--gpu-name is missing"),
        ("-o OUT -arch=sm_86", SQUARE, 2, "no input"),
        ("IN -o ./IN -arch=sm_86", SQUARE, 2, "overwrite the input"),
        ("ABSENT -o OUT -arch=sm_86", SQUARE, 1, "cannot read ABSENT"),
        ("IN -o OUT -arch=sm_120a", SQUARE, 1, "unknown architecture"),
        ("IN -o OUT -arch=sm_86", "define void @f()", 1, "not PTX"),
        ("IN -o OUT -arch=sm_86", TEXTURE, 1, "txq"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_errors(ptxas, line, ptx, status, message):
    got, said = ptxas(line, ptx)
    assert got == status and message in said and said.count("\n") == 1
    assert "ptxas fatal" not in said  # XLA would turn to the driver
    assert not Path("OUT").exists()


def test_a_fallback_is_asked_for_and_logged(ptxas, monkeypatch):
    line = "IN -o OUT -arch=sm_86"
    monkeypatch.setenv("GASS_FALLBACK_PTXAS", str(tool("ptxas")))
    assert ptxas(line, TEXTURE)[0] == 2
    monkeypatch.setenv("GASS_LOG", "log")
    for ptx, ours in [(SQUARE, True), (TEXTURE, False)]:
        assert ptxas(line, ptx)[0] == 0
        assert (b"\0gass\0" in Path("OUT").read_bytes()) == ours
    compiled, _, fell_back = Path("log").read_text().splitlines()
    assert " compiled k " in compiled and re.search("fell back .* for k: .*txq", fell_back)


def test_a_cuda_root_holds_a_ptxas_that_runs_anywhere(ptxas, tmp_path):
    for _ in range(2):
        assert ptxas("--make-cuda-root 'a root'") == (0, "")
    root = tmp_path / "a root"
    assert (root / "nvvm/libdevice/libdevice.10.bc").read_bytes().startswith(b"BC")
    command = [root / "bin/ptxas", tmp_path / "IN", "-arch=sm_86"]
    subprocess.run(command, cwd=root, env={"PATH": os.defpath}, check=True)
    assert squared(root / "elf.o") == FUSED


def test_a_real_toolkit_is_not_overwritten(ptxas):
    Path("bin").mkdir()
    Path("bin/ptxas").write_text("NVIDIA's")
    status, said = ptxas("--make-cuda-root .")
    assert status == 1 and "is not gass's" in said
    assert Path("bin/ptxas").read_text() == "NVIDIA's"
