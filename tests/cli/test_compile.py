import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.cubin.reader import read_cubin
from tools import corpus

EXAMPLES = Path(__file__).parents[2] / "examples"
SAXPY = (EXAMPLES / "saxpy.ll").read_text()
TEXTURE = """
define ptx_kernel void @k(i64 %t, ptr %out) {
  %w = call i32 @llvm.nvvm.txq.width(i64 %t)
  store i32 %w, ptr %out
  ret void
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compile_text(text, *flags):
    Path("in.ll").write_text(text)
    return CliRunner().invoke(main, ["compile", "in.ll", *flags])


def test_names_the_cubin_after_the_input():
    result = compile_text(SAXPY, "--arch", "sm_86", "-v")
    kernel = read_cubin(Path("in.cubin").read_bytes()).kernels["saxpy"]
    assert f"{kernel.registers} registers" in result.stderr


@pytest.mark.parametrize(("emit", "mark"), [("sass", "FFMA"), ("mir", "gass-mir 2")])
def test_text_goes_to_standard_output(emit, mark):
    assert mark in compile_text(SAXPY, "--arch", "sm_90", "--emit", emit).stdout
    assert os.listdir() == ["in.ll"]


def test_fmad_fuses_what_the_ir_does_not_contract():
    text, flags = SAXPY.replace(" contract", ""), ["--arch", "sm_86", "--emit", "sass"]
    assert "FFMA" not in compile_text(text, *flags).stdout
    assert "FFMA" in compile_text(text, *flags, "--fmad").stdout


def test_max_registers():
    text = corpus.case("chacha20").ir("sm_86").read_text()
    compile_text(text, "--arch", "sm_86", "--max-registers", "32")
    assert read_cubin(Path("in.cubin").read_bytes()).kernels["chacha20"].registers <= 32


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        (SAXPY.replace("add i32", "add i33"), ["line 9", "i33"]),
        (TEXTURE, ["'k'", "txq"]),
        (SAXPY.replace("nvptx64-nvidia-cuda", "x86_64-pc-linux-gnu"), ["x86_64"]),
        (SAXPY.replace("ptx_kernel ", ""), ["no kernel"]),
        ("", ["no kernel"]),
    ],
    ids=["malformed", "unsupported", "host", "no kernel", "empty"],
)
def test_bad_input_gets_a_short_error_and_no_output(text, causes):
    result = compile_text(text, "--arch", "sm_86", "-o", "out.cubin")
    assert result.exit_code == 1
    assert result.stderr.startswith("gass: error: in.ll: ")
    assert all(cause in result.stderr for cause in causes), result.stderr
    assert result.stderr.count("\n") <= 3
    assert os.listdir() == ["in.ll"]


def test_missing_file():
    result = CliRunner().invoke(main, ["compile", "absent.ll", "--arch", "sm_86"])
    assert (result.exit_code, os.listdir()) == (1, [])
    assert "absent.ll: No such file" in result.stderr


def test_unknown_architecture():
    result = compile_text(SAXPY, "--arch", "sm_12")
    assert (result.exit_code, os.listdir()) == (2, ["in.ll"])
    assert "sm_12" in result.stderr and "sm_86" in result.stderr
    with pytest.raises(gass.CompileError, match="unknown architecture 'sm_12'"):
        gass.compile(SAXPY, "sm_12")


def test_the_input_is_never_overwritten():
    assert compile_text(SAXPY, "--arch", "sm_86", "-o", "in.ll").exit_code == 2
    assert Path("in.ll").read_text() == SAXPY


def test_every_kind_of_source_gives_the_same_code():
    module = llvm.parse_assembly(SAXPY)
    sources = [SAXPY, SAXPY.encode(), EXAMPLES / "saxpy.ll", module, module.as_bitcode()]
    assert len({gass.compile(source).cubin for source in sources}) == 1


def test_the_example_checks_itself():
    done = subprocess.run([sys.executable, EXAMPLES / "saxpy.py"], capture_output=True, text=True)
    assert "all 1000 results are right" in done.stdout, done.stderr
