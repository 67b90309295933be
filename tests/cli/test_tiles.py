"""`gass matmul`, `gass attention` and `gass tile`."""

import os
import re
from ast import literal_eval
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.runtime import gpu
from tests.support.tile_arrays import assert_near, attended, halves, isolate

MATMUL = "matmul 40 24 72 --arch sm_86"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, tmp_path_factory, monkeypatch):
    isolate(monkeypatch, tmp_path_factory.mktemp("cache"))
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(main, line.split())


def launch_as_told(said, cubin, **arrays):
    how = re.search(r"launch '(\w+)' with grid (\d+), block (\d+) and (\d+) bytes", said)
    name, (grid, block, shared) = how[1], map(int, how.groups()[1:])
    args = [arrays[tensor] for tensor in re.findall(r"(?m)^  \d+ (\w+):", said)]
    for tensor, box, swizzle in re.findall(r"tensor map of (\w+): box (.*), swizzle (\d+)", said):
        args.append(gass.TensorMap(arrays[tensor], literal_eval(box), int(swizzle)))
    gass.launch(Path(cubin).read_bytes(), name, grid, block, args, shared, "sim")


def test_a_fused_matmul_runs_as_its_report_says():
    fusions = "--scale 0.5 --bias --activation relu --residual"
    said = run(f"matmul 40 24 72 --arch sm_90a --layout-b column {fusions} -o out.cubin").stdout
    assert "proven optimal" in said and re.search(r"(?m)^tensor +\|", said)
    a, b, bias, residual = halves(40, 72), halves(24, 72), halves(1, 24), halves(40, 24)
    c = np.empty_like(residual)
    launch_as_told(said, "out.cubin", a=a, b=b, extra0=bias, extra1=residual, c=c)
    assert_near(c, np.maximum(a.astype(np.float64) @ b.T / 2 + bias, 0) + residual)


def test_attention_runs_as_its_report_says():
    said = run("attention 1 2 40 64 --causal --arch sm_80 --block 64x32 --schedule greedy").stdout
    assert "(greedy)" in said
    q, k, v, o = (halves(2, 40, 64, seed=seed) for seed in range(4))
    launch_as_told(said, "attention.cubin", q=q, k=k, v=v, o=o)
    assert_near(o, attended(q, k, v, causal=True))


@pytest.mark.parametrize(
    ("emit", "mark"), [("tile", "tile 1"), ("ll", "ptx_kernel"), ("sass", "HMMA")]
)
def test_text_goes_to_standard_output_and_the_report_beside_it(emit, mark):
    result = run(f"{MATMUL} --emit {emit}")
    assert mark in result.stdout and "interval" not in result.stdout
    assert "interval" in result.stderr
    assert not os.listdir()


def test_the_text_form_compiles_to_the_same():
    run(f"{MATMUL} --bias --emit tile -o in.tile")
    flags = "--tile 64x32x32 --schedule sequential --emit ll"
    assert (
        run(f"tile in.tile --arch sm_86 {flags}").stdout == run(f"{MATMUL} --bias {flags}").stdout
    )


def test_passes_are_printed_and_left_out():
    line = f"{MATMUL} --emit ll --print-after swizzle,map-grid"
    assert re.findall(r"# after (.*)", run(line).stderr) == ["swizzle", "map-grid"]
    assert "swizzle=" in run(line).stderr
    result = run(f"{line} --disable swizzle --disable pipeline")
    assert "swizzle=" not in result.stderr and "no loop is pipelined" in result.stderr


def test_blackwell_is_only_solved():
    intervals = [
        int(re.match(r"interval (\d+)", run(f"matmul 4096 4096 4096 --arch {arch}").stdout)[1])
        for arch in ("sm_100", "sm_90a")
    ]
    assert intervals[0] < intervals[1]
    assert os.listdir() == ["matmul.cubin"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("matmul 0 8 8 --arch sm_86", 2, "0 is not in the range"),
        ("matmul 8 8 8", 2, "Missing option '--arch'"),
        (f"{MATMUL} --tile 64x64", 2, "expected 3 numbers"),
        (f"{MATMUL} --tile 60x64x32", 1, "three multiples of 16"),
        (f"{MATMUL} --tile 512x512x512", 1, "does not fit"),
        (f"{MATMUL} --disable map-grid", 2, "--disable takes one of"),
        (f"{MATMUL} --print-after nothing", 2, "--print-after takes one of"),
        (f"{MATMUL} --element bf16 --accumulate f16", 2, "only be accumulated in f32"),
        (f"{MATMUL} --scale nan", 2, "must be finite"),
        (f"{MATMUL} --rank -1", 1, "rank must be from 0"),
        (f"{MATMUL} --search --band 2", 2, "--search chooses"),
        (f"{MATMUL} --search", 1, "no NVIDIA driver"),
        (f"{MATMUL} --emit ll -o absent/out.ll", 1, "cannot write"),
        ("matmul 8 8 8 --arch sm_75 --element bf16", 1, "sm_75 has no bf16"),
        ("matmul 8 8 8 --arch sm_100 -o out.cubin", 2, "no code for sm_100"),
        ("matmul 999999999 999999999 8 --arch sm_86", 1, "too large"),
        ("attention 1 1 8 32 --arch sm_86", 2, "'32' is not one of"),
        ("attention 1 1 8 64 --arch sm_86 --scale -1", 2, "positive"),
        ("attention 1 1 8 64 --arch sm_86 --block 8x8", 2, "multiples of 16"),
        ("tile absent.tile --arch sm_86", 1, "cannot read absent.tile"),
        (f"tile {os.devnull} --arch sm_86", 1, f"{os.devnull}: line 1"),
    ],
)
def test_mistakes_give_a_message_and_no_file(line, status, message, monkeypatch):
    def no_driver():
        raise gpu.NoGpuError("no NVIDIA driver was found")

    monkeypatch.setattr(gpu, "_driver", no_driver)
    result = run(line)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr and "internal error" not in result.stderr
    assert not os.listdir()


def test_the_input_is_not_overwritten():
    run(f"{MATMUL} --emit tile -o in.tile")
    assert "overwrite" in run("tile in.tile --arch sm_86 -o in.tile").stderr
