"""A command may stop the collector only in a process of its own, and loads only what it needs."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest

from gass.cli import ptxas
from gass.cli.main import main

PTX = Path(__file__).parents[1] / "released" / "mir" / "calls.ptx"
SCRIPT = """
import atexit, gc, sys
from gass.cli.main import main
heavy = {"numpy", "llvmlite", "networkx", "subprocess", "gass.frontend.llvm.translate"}
atexit.register(lambda: print(gc.isenabled(), gc.get_freeze_count() > 0, heavy & set(sys.modules)))
main()
"""


def test_the_script_compiles_ptx_with_no_collector_and_no_llvm(tmp_path):
    args = ["compile", PTX, "--arch", "sm_90a", "-o", tmp_path / "k.cubin"]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *args], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "False True set()\n"), done.stderr
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("command", "args"), [(main, ["compile", "--arch"]), (ptxas.main, ["--gpu-name"])]
)
def test_a_python_callers_process_is_left_as_it_was(command, args, tmp_path):
    frozen = gc.get_freeze_count()
    with pytest.raises(SystemExit) as ending:
        command([*args, "sm_90a", str(PTX), "-o", str(tmp_path / "k.cubin")])
    assert not ending.value.code and gc.isenabled() and gc.get_freeze_count() <= frozen
