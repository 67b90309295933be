import operator
import os
import time

import pytest

from gass.errors import GassError
from gass.runtime.child import Child, first_finished


@pytest.mark.parametrize("fork", [False, True])
def test_the_state_stays_in_the_child(fork):
    with Child(state := [1], fork=fork) as child:
        child.run(60, list.append, bytes(1 << 20))
        assert child.run(60, len) == 2
    assert state == [1] and not child.alive


@pytest.mark.parametrize(
    ("job", "message"),
    [((time.sleep, 60), "in time"), ((os._exit, 3), "exit status 3"), ((int, "x"), "ValueError")],
)
def test_a_failed_job_ends_its_child(job, message):
    with Child(fork=True) as child:
        with pytest.raises(GassError, match=message):
            child.run(0.1 if message == "in time" else 60, *job)
        assert not child.alive


def test_a_slow_child_does_not_hold_up_a_quick_one():
    with Child(fork=True) as slow, Child(fork=True) as quick:
        slow.submit(60, time.sleep, 600)
        quick.submit(600, operator.add, 2, 3)
        assert first_finished([slow, quick]).result() == 5
