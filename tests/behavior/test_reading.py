import numpy as np
import pytest

from conjugax.behavior import segment
from conjugax.behavior.prepare.study import Reading
from conjugax.errors import ConjugaxWarning, DataError, ModelError
from conjugax.io import Recording
from conjugax.runtime.messages import calling


def stating(fps):
    return Recording("one", ("nose",), np.zeros((3, 1, 2)), fps=fps)


def test_a_runs_rate_serves_only_files_that_state_none():
    reading = Reading(None, 30, overrules=False)
    assert [reading.rate(stating(fps)) for fps in (None, 29.97, 60)] == [30, 30, 60]


def test_overruling_a_files_rate_is_reported():
    with pytest.warns(ConjugaxWarning, match="states 60 frames per second, but fps says 30"):
        assert Reading(None, 30, overrules=True).rate(stating(60)) == 30


def test_recordings_need_their_own_names():
    with pytest.raises(DataError, match="2 recordings are named 'one'"):
        segment([stating(None), stating(None)], fps=30)


@pytest.mark.parametrize(
    ("name", "value"), [("num_states", 1), ("median_duration", -1), ("min_confidence", np.nan), ("fps", 0)]
)
def test_a_message_names_an_argument_as_its_caller_does(name, value):
    with pytest.raises(ModelError, match=f"^{name} must be"):
        segment(stating(30), **{name: value})
    with calling({name: "--flag"}), pytest.raises(ModelError, match=r"^--flag must be"):
        segment(stating(30), **{name: value})
