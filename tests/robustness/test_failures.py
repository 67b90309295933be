"""No command ends in a traceback."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gass.cli import disasm, ptxas
from gass.cli.main import main

ENDINGS = [
    (KeyError("lost"), 1, "internal error: KeyError: 'lost'"),
    (MemoryError(), 1, "error: out of memory"),
    (OSError(28, "No space left on device"), 1, "error: [Errno 28] No space left"),
    (KeyboardInterrupt(), 130, ""),
]


def raising(error):
    def fail(*arguments):
        raise error

    return fail


def assert_says(text, command, message):
    assert text.startswith(f"{command}: {message}") if message else not text
    assert ("Please report it, with the input file" in text) == ("internal" in message)
    assert "Traceback" not in text


@pytest.mark.parametrize(("error", "status", "message"), ENDINGS)
def test_gass(error, status, message, monkeypatch):
    monkeypatch.setattr(disasm, "read_input", raising(error))
    result = CliRunner().invoke(main, ["disasm", "a.cubin"])
    assert result.exit_code == status
    assert_says(result.output, "gass", message)


@pytest.mark.parametrize(("error", "status", "message"), ENDINGS)
def test_gass_ptxas(error, status, message, monkeypatch, capsys):
    monkeypatch.setattr(ptxas, "read_input", raising(error))
    with pytest.raises(SystemExit) as ending:
        ptxas.main(["a.ptx"])
    assert ending.value.code == status
    assert_says(capsys.readouterr().err, "gass-ptxas", message)


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "gass", "opt", "--list"]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")
