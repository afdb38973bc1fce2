"""A program that was written against a release keeps working."""

import json

import pytest

from tests.released.surface import SNAPSHOT, _arguments, breaks, surface


def test_the_surface_is_the_recorded_one():
    released, current = json.loads(SNAPSHOT.read_text("utf-8")), surface()
    assert list(breaks(released, current)) == []
    assert current == released, "If these are to be public for good, run `python -m tests.released.surface`."


@pytest.mark.parametrize(
    ("changed", "harmless"),
    [
        (lambda data, steps=1, draws=2, *, seed=0, quiet=False: None, True),
        (lambda frames, steps=1, *, seed=0: None, False),
        (lambda data, draws=2, steps=1, *, seed=0: None, False),
        (lambda data, *, steps=1, seed=0: None, False),
        (lambda data, steps=2, *, seed=0: None, False),
        (lambda data, steps=1: None, False),
        (lambda data, steps=1, *, key, seed=0: None, False),
    ],
)
def test_only_optional_additions_pass_for_harmless(changed, harmless):
    released = {"f": _arguments(lambda data, steps=1, *, seed=0: None)}
    assert (not list(breaks(released, {"f": _arguments(changed)}))) == harmless
