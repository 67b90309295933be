import os

import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from tools import corpus

NAMES = "diamonds", "device_globals", "calls", "debug_build", "interpreter"
SOURCES = [corpus.case(name).ir("sm_86") for name in NAMES]


def test_jobs_change_nothing_in_the_output():
    serial, parallel = (gass.compile(SOURCES, jobs=jobs) for jobs in (1, 3))
    assert len(serial.kernels) == len(NAMES)
    assert (parallel.cubin, parallel.sass, parallel.mir) == (serial.cubin, serial.sass, serial.mir)


def test_the_command_line_takes_jobs():
    args = ["compile", *map(str, SOURCES[:2]), "--arch", "sm_86", "-o", "-", "-j", "2"]
    assert CliRunner().invoke(main, args).stdout_bytes == gass.compile(SOURCES[:2]).cubin


def test_a_plugin_runs_in_the_callers_process():
    seen, pipeline = [], gass.Pipeline()

    @gass.plugin.works_on("machine")
    def note(function, context):
        seen.append(os.getpid())

    pipeline.insert(note, before="schedule")
    gass.compile(SOURCES[:2], pipeline=pipeline, jobs=2)
    assert seen == [os.getpid()] * 2


def test_an_error_is_the_same_from_a_worker():
    messages = []
    for jobs in (1, 2):
        with pytest.raises(gass.CompileError) as raised:
            gass.compile(SOURCES[:2], max_registers=3, jobs=jobs)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_jobs_must_be_positive():
    with pytest.raises(gass.PipelineError, match="jobs"):
        gass.compile(SOURCES[0], jobs=0)
