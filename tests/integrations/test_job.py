import logging
import shlex

import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.integrations import job
from tests.cli.test_ptxas import CROWDED

GOOD = b"define ptx_kernel void @good(ptr %p) {\n store i32 1, ptr %p\n ret void\n}\n"
BAD = b"declare void @absent()\ndefine ptx_kernel void @bad() {\n call void @absent()\n ret void\n}"


def test_each_kernel_is_logged(log, caplog):
    with caplog.at_level(logging.INFO, "gass"):
        job.Job("good", [GOOD], ".ll", "sm_86").run()
    (line,) = log()
    assert line.startswith("compiled good for sm_86: ")
    assert caplog.messages == [f"gass {gass.__version__} {line}"]


def test_a_dump_holds_each_input_and_the_command_that_repeats_a_failure(tmp_path, monkeypatch, log):
    folder = tmp_path / "new" / "dump"
    monkeypatch.setenv("GASS_DUMP", str(folder))
    with pytest.raises(gass.CompileError, match=r"^in .*absent"):
        job.Job("../<bad>" * 100, [BAD, GOOD], ".ll", "sm_90a", max_registers=32).run()
    assert {path.read_bytes() for path in folder.glob("*.ll")} == {BAD, GOOD}
    assert log()[0].startswith("failed on ")

    (report,) = folder.glob("*.error")
    monkeypatch.chdir(folder)
    repeated = CliRunner().invoke(main, shlex.split(report.read_text().splitlines()[0])[1:])
    assert repeated.exit_code == 1 and "absent" in repeated.output


@pytest.mark.parametrize("variable", ["GASS_LOG", "GASS_DUMP"])
def test_a_trace_that_cannot_be_written_is_an_error(variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "gass.log" / "below-a-file"))
    with pytest.raises(gass.GassError, match=f"cannot write to {variable}="):
        job.Job("good", [GOOD], ".ll", "sm_86").run()


def test_the_digest_follows_the_source_through_links_and_not_its_place(tmp_path):
    def digest(name, text, salt="1"):
        package, linked = tmp_path / name / "gass", tmp_path / name / "passes"
        package.mkdir(parents=True)
        linked.mkdir()
        (package / "passes").symlink_to(linked)
        (linked / "select.py").write_text(text)
        (linked / "select.pyc").write_text(name)
        return job.digest_of(package, salt)

    first = digest("first", "x = 1")
    assert digest("moved", "x = 1") == first
    assert digest("edited", "x = 2") != first != digest("other-llvm", "x = 1", "2")


@pytest.mark.parametrize(
    "bounds, cap, least, most",
    [
        ("", 32, 25, 32),
        ("", 8, 17, 24),
        (".maxnreg 96", 32, 40, 96),
        (".maxntid 128", 32, 40, 255),
    ],
)
def test_a_kernels_own_bounds_override_the_cap(bounds, cap, least, most):
    source = CROWDED.replace("p) {", f"p) {bounds} {{").encode()
    module = job.Job("k", [source], ".ptx", "sm_86", max_registers=cap).run()
    assert least <= module.kernels["k"].registers <= most
