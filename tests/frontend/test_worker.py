"""The child process that holds LLVM."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gass
from gass.errors import CompileError, CompileWarning
from gass.frontend.llvm import worker


def echo(number):
    return f"@v{number} = global i32 0" in worker.ask("link", [f"@v{number} = global i32 0"])


def python(program):
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )


def test_one_child_serves_many_threads():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(echo, range(40)))


def test_an_abort_is_an_error_and_the_child_is_replaced():
    broken = """define void @f() { %a = add i32 %a, 1
    ret void }
    !llvm.module.flags = !{!0}
    !0 = !{i32 2, !"Debug Info Version", i32 3}"""
    with pytest.raises(CompileError, match=r"LLVM gave up.*reference their own value"):
        worker.ask("link", [broken])
    assert echo(1)


def killed_while_optimising(monkeypatch, number):
    exchange, signals = worker._Child.exchange, [number]

    def interrupted(child, request):
        if "optimise" in request and signals:
            os.kill(child.process.pid, signals.pop())
            child.process.wait()
        return exchange(child, request)

    monkeypatch.setattr(worker._Child, "exchange", interrupted)
    return gass.compile("define ptx_kernel void @k() { ret void }\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_child_that_is_killed_fails_the_compile(monkeypatch, number):
    with pytest.raises(gass.GassError, match=f"killed by signal {int(number)}") as caught:
        killed_while_optimising(monkeypatch, number)
    assert not isinstance(caught.value, CompileError)  # on which a tuner would skip a candidate


def test_doing_without_a_crashed_optimiser_is_mentioned(monkeypatch):
    with pytest.warns(CompileWarning, match="optimiser crashed"):
        assert "k" in killed_while_optimising(monkeypatch, signal.SIGSEGV).kernels


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_gets_its_own_child():
    assert echo(1)
    ours = worker._child.process.pid
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if echo(2) and worker._child.process.pid != ours else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    assert echo(3)
    assert worker._child.process.pid == ours


def test_the_child_ends_with_a_parent_that_cleans_nothing_up():
    program = """import os; from gass.frontend.llvm import worker
worker.ask("link", [""]); print(worker._child.process.pid, flush=True); os._exit(0)"""
    pid = python(program).stdout.strip()

    def state():
        try:
            with open(f"/proc/{pid}/stat") as file:
                return file.read().split()[2]
        except OSError:
            return "Z"

    for _ in range(600):
        if state() != "Z":
            time.sleep(0.1)
    assert state() == "Z"


def test_starting_the_child_imports_little():
    program = (
        "import sys; from gass.frontend.llvm import worker; worker.start(); print(*sys.modules)"
    )
    assert not {"llvmlite", "numpy", "gass.ir"} & set(python(program).stdout.split())
