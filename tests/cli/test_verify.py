"""`gass verify`."""

import pytest
from click.testing import CliRunner

from gass.cli.main import main
from gass.cubin.writer import write_cubin
from tools.support.control_codes import function_of, image_of


def run(*args):
    return CliRunner().invoke(main, ["verify", *map(str, args)])


def cubin(tmp_path, stall):
    path = tmp_path / "k.cubin"
    text = f"[s{stall}] MOV R0, R2 \n [] MOV R4, R0 \n [s5] EXIT"
    path.write_bytes(write_cubin(image_of(function_of(text), registers=8)))
    return path


@pytest.mark.parametrize("as_text", [False, True])
def test_exit_status_says_whether_there_are_hazards(tmp_path, as_text):
    results = []
    for stall in (4, 3):
        path = cubin(tmp_path, stall)
        if as_text:
            CliRunner().invoke(main, ["disasm", str(path), "-o", str(path.with_suffix(".sass"))])
        results.append(run(path.with_suffix(".sass") if as_text else path))
    clean, broken = results
    assert clean.exit_code == 0 and "no hazards in 1 kernel for sm_90" in clean.output
    assert broken.exit_code == 1 and "(distance 3, needs 4)" in broken.output


def test_bad_input_is_a_short_error(tmp_path):
    good = cubin(tmp_path, 4)
    (tmp_path / "cut.cubin").write_bytes(good.read_bytes()[:100])
    (tmp_path / "noise.sass").write_bytes(bytes(range(128, 256)))
    for args in (
        [tmp_path / "missing.cubin"],
        [tmp_path / "cut.cubin"],
        [tmp_path / "noise.sass"],
        [good, "--arch", "sm_86"],
    ):
        result = run(*args)
        assert result.exit_code == 1 and result.output.startswith("gass: error:")
        assert args[0].name in result.output
