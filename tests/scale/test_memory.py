import pytest

from conjugax.errors import ModelError
from conjugax.runtime.memory import budget


@pytest.mark.parametrize(
    ("given", "size"),
    [("2G", 2**31), ("500MB", 500 * 2**20), (" 1.5 GiB", 3 * 2**29), ("64k", 2**16), (2e9, 2 * 10**9)],
)
def test_a_budget_is_read_as_people_write_it(given, size):
    assert budget(given) == budget(size) == budget(str(size)) == size


@pytest.mark.parametrize("given", ["lots", "", "-1G", "2", "0G", True, float("nan"), 1.5, "2X"])
def test_what_is_no_budget_is_refused(given):
    with pytest.raises(ModelError, match="such as 2G"):
        budget(given)
