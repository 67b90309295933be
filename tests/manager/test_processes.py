"""No child outlives its parent, and a child's death is reported."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from gass.manager.processes import ChildDiedError, run_forked

# Each child prints a line and then holds standard error open, for as long as it lives.
_PARENTS = {
    "forked": """
from gass.manager.processes import run_forked
run_forked([linger, linger], 2)""",
    "tool": """
from gass.manager.processes import run_tool
run_tool(["sh", "-c", "echo started >&2; exec sleep 600"])""",
    "tuning": """
from functools import partial
from types import SimpleNamespace
from gass.tune.workers import _Host
rig = SimpleNamespace(isolated=True, work=partial(exec, LINGER + "linger()", {}))
_Host(rig).call("work", (), 600)""",
}
_LINGER = "import os, time\ndef linger(): os.write(2, b'started\\n'); time.sleep(600)\n"


@pytest.mark.parametrize(
    ("parent", "ending"),
    [
        *((name, signal.SIGKILL) for name in _PARENTS),
        ("forked", signal.SIGTERM),
        ("forked", signal.SIGINT),
    ],
)
def test_children_end_with_their_parent(parent, ending):
    code = f"LINGER = {_LINGER!r}\n{_LINGER}{_PARENTS[parent]}"
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"stderr": subprocess.PIPE, "preexec_fn": interruptible}
    with subprocess.Popen([sys.executable, "-c", code], **options) as process:
        assert process.stderr.readline() == b"started\n"
        process.send_signal(ending)
        process.communicate(timeout=120)
    assert process.returncode == -ending


def test_results_come_in_order():
    assert run_forked([partial(pow, n, 2) for n in range(7)], 3) == [n * n for n in range(7)]


def test_the_first_tasks_error_wins_and_the_rest_are_stopped():
    def slow_failure():
        time.sleep(0.1)
        raise KeyError

    with pytest.raises(KeyError):
        run_forked([slow_failure, partial(int, "x"), partial(time.sleep, 3600)], 3)


def test_a_killed_worker_is_an_error():
    tasks = [partial(time.sleep, 3600), lambda: os.kill(os.getpid(), signal.SIGKILL)]
    with pytest.raises(ChildDiedError, match=r"died \(Killed"):
        run_forked(tasks, 2)
