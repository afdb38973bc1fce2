"""Whether to trust a segmentation, as a list of checks in plain words."""

from typing import NamedTuple

from conjugax.behavior import Segmentation
from conjugax.behavior.quality.checks import ENOUGH_BOUTS, MOST_FLICKER, flicker, private_syllables
from conjugax.errors import ShuffledFramesWarning
from conjugax.runtime.messages import of_type, some_of


class Check(NamedTuple):
    """`passed` is None if the check could not be made."""

    title: str
    passed: bool | None
    finding: str
    meaning: str


def checks(segmentation: Segmentation) -> list[Check]:
    of_the_fit = [*_second_fit(segmentation), _timescale(segmentation), _amount(segmentation)]
    if segmentation.applied:
        reason = "This checks a fit, and none was made to these recordings. See the original run's report."
        of_the_fit = [Check(each.title, None, reason, "") for each in of_the_fit]
    return [*of_the_fit, _flicker(segmentation), _order(segmentation), _privacy(segmentation)]


def verdict(segmentation: Segmentation) -> str:
    """How many of the checks that were made passed, and the titles of the rest."""
    found = checks(segmentation)
    made = [each for each in found if each.passed is not None]
    parts = [f"{sum(bool(each.passed) for each in made)} of {len(made)} checks passed"]
    if failed := [each.title.lower() for each in made if not each.passed]:
        parts.append(f"in doubt: {', '.join(failed)}")
    if skipped := [each.title.lower() for each in found if each.passed is None]:
        parts.append(f"not checked: {', '.join(skipped)}")
    return "; ".join(parts)


def _second_fit(segmentation: Segmentation) -> list[Check]:
    titles = "Agreement between seeds", "Held-out fit"
    if (second := segmentation.segmenter.second_fit) is None:
        reason = "There was no second fit: it was turned off, or the data are too short."
        return [Check(title, None, reason, "") for title in titles]
    return [
        Check(
            titles[0],
            second.is_stable,
            f"Normalised mutual information {second.nmi:.2f}, adjusted Rand index {second.adjusted_rand:.2f}.",
            "Against a second fit from another seed, to four fifths of the data and before any merging. Both are "
            "1 for the same labels and near 0 for unrelated ones. Behaviour is a continuum, so they never reach 1.",
        ),
        Check(
            titles[1],
            second.generalises,
            f"{second.held_out:.2f} nats a step on the fifth that was held out, and {min(second.seen):.2f} to "
            f"{max(second.seen):.2f} on each of the others.",
            "The second fit's log likelihood. If it is much lower on unseen frames, the model has memorised its data.",
        ),
    ]


def _flicker(segmentation: Segmentation) -> Check:
    share, limit = flicker(segmentation)
    return Check(
        "Very short bouts",
        share <= MOST_FLICKER,
        f"{share:.1%} of bouts last {limit:.2g} s or less.",
        "Many of these mean that the labels follow the tracker's jitter.",
    )


def _timescale(segmentation: Segmentation) -> Check:
    title, interval, target = (
        "Model-free timescale",
        segmentation.segmenter.timescale,
        segmentation.segmenter.clock.bout,
    )
    if interval is None:
        return Check(title, None, "The pose changes too rarely to measure one.", "")
    return Check(
        title,
        0.5 <= target / interval <= 2,
        f"The pose changes course every {interval:.2f} s, and the target for bouts is {target:g} s.",
        "The median time between peaks in the pose's rate of change. The two should be within a factor of two, "
        "unless you want finer or coarser units. It resolves times from about 0.3 to 0.8 s.",
    )


def _amount(segmentation: Segmentation) -> Check:
    census = segmentation.census
    return Check(
        "Amount of data",
        bool(census.syllable_seconds.sum() >= ENOUGH_BOUTS * segmentation.segmenter.clock.bout),
        f"{census.bouts.sum():,} bouts, and {census.bouts.median():,.0f} of the median syllable.",
        f"With less than the time of {ENOUGH_BOUTS} bouts, other data will give other syllables.",
    )


def _order(segmentation: Segmentation) -> Check:
    shuffled = bool(of_type(segmentation.notes, ShuffledFramesWarning))
    return Check(
        "Order of frames",
        not shuffled,
        "Some recordings look shuffled; see the note above." if shuffled else "Each frame is like the next.",
        "Rows that are out of order still give syllables, which mean nothing.",
    )


def _privacy(segmentation: Segmentation) -> Check:
    title, private = "Syllables of one recording", private_syllables(segmentation)
    if private is None:
        return Check(title, None, "This needs two recordings that are long enough.", "")
    return Check(
        title,
        not private,
        some_of([f"{number} ({name})" for number, name in private.items()]) + "." if private else "None.",
        "A syllable that mostly identifies one recording may reflect its camera or tracking, and not behaviour.",
    )
