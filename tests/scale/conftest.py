import pytest

from conjugax import simulate
from conjugax.behavior._cohort import write_cohort
from tests.cli.running import succeed
from tests.scale.runs import SEGMENT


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
