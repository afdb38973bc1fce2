"""Work on several threads looks to its caller like work on one."""

import threading

import pytest

from conjugax.errors import ConjugaxWarning, DataError, ReadingWarning
from conjugax.runtime.messages import called, calling, note
from conjugax.runtime.threads import in_threads


def test_results_and_notes_come_in_the_order_of_the_items():
    second_is_done = threading.Event()

    def work(number):
        if number == 0:
            assert second_is_done.wait(60)
        note(f"{called('fps')} {number}", ReadingWarning if number else ConjugaxWarning)
        second_is_done.set()
        return 10 * number

    with pytest.warns(ConjugaxWarning) as caught, calling({"fps": "--fps"}):
        assert list(in_threads(work, range(5), 2)) == [0, 10, 20, 30, 40]
    assert [str(each.message) for each in caught] == [f"--fps {number}" for number in range(5)]
    assert [each.category for each in caught] == [ConjugaxWarning, *[ReadingWarning] * 4]


@pytest.mark.parametrize("threads", [1, 3])
def test_the_first_error_ends_the_work(threads):
    items = iter(range(100))

    def work(number):
        if number >= 2:
            raise DataError(f"item {number}")

    with pytest.raises(DataError, match="item 2"):
        list(in_threads(work, items, threads))
    assert next(items) <= 3 + threads
