"""The search, against made-up responses of duration to stickiness."""

import math

import pytest

from conjugax.behavior.kinds.stickiness import Round, search_stickiness

STEPS_PER_STATE = 500


def search(response, target, progress=lambda *report: None):
    """`response` gives the median bout from the penalty on switching, as a power of ten."""

    def advance(stickiness, previous, report):
        report("Fitting", 1, 2), report("Fitting", 2, 2)
        penalty = math.copysign(math.log10(1 + abs(stickiness) / STEPS_PER_STATE), stickiness)
        return (previous or 0) + 1, Round(stickiness, response(penalty), 0.0)

    found = search_stickiness(advance, target, STEPS_PER_STATE, progress)
    assert found.fit == found.chosen + 1, "each round continues the last, and the chosen one's fit is kept"
    return found.rounds[found.chosen].median, found.limit


@pytest.mark.parametrize("slope", [0.03, 0.1, 0.3, 0.6])
@pytest.mark.parametrize("answer", [-1.5, 0, 4.4, 9, 20])
def test_finds_the_target_on_shallow_and_steep_responses(slope, answer):
    median, _ = search(lambda penalty: 0.4 * math.exp(slope * (penalty - answer)), 0.4)
    assert median == pytest.approx(0.4, rel=0.05)


@pytest.mark.parametrize(("target", "limit"), [(0.1, -1), (9, 1)])
def test_stops_at_the_limit_when_the_target_is_out_of_reach(target, limit):
    assert search(lambda penalty: 0.3 + 0.01 * penalty, target)[1] == limit


def test_keeps_the_nearer_side_of_a_jump():
    assert search(lambda penalty: 0.2 if penalty < 7 else 0.45, 0.4) == (0.45, 0)


def test_progress_counts_on_through_extra_rounds():
    calls = []
    search(lambda penalty: 0.2 if penalty < 7 else 0.45, 0.4, lambda stage, *call: calls.append(call))
    assert [done for done, _ in calls] == list(range(1, calls[-1][1] + 1))
    assert calls[0][1] < calls[-1][1]
