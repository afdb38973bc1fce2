"""The search, against made-up responses of duration to stickiness."""

import math

import pytest

from conjugax.behavior._stickiness import HIGHEST, LOWEST, Round, search_stickiness


def search(response, target):
    def advance(stickiness, previous):
        return (previous or 0) + 1, Round(stickiness, response(math.log10(stickiness)), 0.0)

    found = search_stickiness(advance, target, lambda done, total: None)
    assert found.fit == found.chosen + 1, "each round continues the last, and the chosen one's fit is kept"
    return found.rounds[found.chosen]


@pytest.mark.parametrize("slope", [0.03, 0.1, 0.3, 0.6])
@pytest.mark.parametrize("answer", [0, 4.4, 9, 20])
def test_finds_the_target_on_shallow_and_steep_responses(slope, answer):
    found = search(lambda exponent: 0.4 * math.exp(slope * (exponent - answer)), 0.4)
    assert found.median == pytest.approx(0.4, rel=0.05)


@pytest.mark.parametrize(("target", "limit"), [(0.1, LOWEST), (9, HIGHEST)])
def test_stops_at_the_limit_when_the_target_is_out_of_reach(target, limit):
    assert search(lambda exponent: 0.3 + 0.01 * exponent, target).stickiness == 10**limit


def test_keeps_the_nearer_side_of_a_jump():
    assert search(lambda exponent: 0.2 if exponent < 7 else 0.45, 0.4).median == 0.45
