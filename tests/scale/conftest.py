import signal

import pytest

from conjugax import simulate
from conjugax.behavior.cohort import write_cohort
from tests.cli.running import succeed
from tests.scale.runs import SEGMENT


@pytest.fixture(autouse=True)
def ctrl_c_is_heeded():
    """A shell starts a background job with it ignored, and child processes would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_cohort(simulate.mice(per_group=2, seconds=30), folder)
    return folder / "recordings"


@pytest.fixture(scope="session")
def plain(inputs, tmp_path_factory):
    """The run that one process makes of `inputs`, unbroken and in memory."""
    output = tmp_path_factory.mktemp("plain")
    succeed(SEGMENT.format(inputs=inputs, output=output))
    return output
