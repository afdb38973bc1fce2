"""What a segmentation decided and found, in words for the terminal and the report."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from conjugax.behavior import Segmentation
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.prepare.preparation import Preparation
from conjugax.report.run.checks import verdict

COMMON = 0.005


def summary(segmentation: Segmentation) -> dict[str, str]:
    model, census = segmentation.segmenter, segmentation.census
    preparation, usage, tracks = model.preparation, segmentation.usage(), census.coverage.values()
    absent = 1 - np.sum(list(census.frames.values())) / sum(track.frames for track in tracks)
    missing, outlying = np.mean(census.lost(), 1)
    length = _range(track.body_length for track in tracks)
    reasons = {
        reason: ", ".join(name for name, why in preparation.ignored.items() if why == reason)
        for reason in preparation.ignored.values()
    }
    lines = {
        "Recordings": f"{len(tracks)}, lasting {spoken(census.seconds)} in all, "
        f"at {_range(track.fps for track in tracks)} frames per second",
        "Keypoints": f"{', '.join(preparation.keypoints)} ({len(preparation.axes)}-D)",
        "Left out": "; ".join(f"{names} ({reason})" for reason, names in reasons.items()),
        "Body axis": _axis(preparation),
        "Vertical": "xyz"[preparation.axes[2]] if len(preparation.axes) == 3 else "",
        "Body length": f"{length} in the recordings' units"
        + ("" if preparation.fixed_length is None else ", guessed from how far the animal ranges"),
        "Tracking": f"filled in {missing:.1%} of points as missing and {outlying:.1%} as outliers; "
        f"{absent:.1%} of frames have no animal",
        "Model": f"{model.kind}: a {kind_named(model.kind).description}, with {len(usage)} states, "
        f"{next(iter(segmentation.latents.values())).shape[1]} features and {model.clock.rate:.4g} steps a second; "
        + "with each animal's partner; " * preparation.social
        + f"seed {model.seed}",
        "Duration": f"the median bout is {census.median():.2f} s, "
        f"for a target of {model.clock.bout:g} s, at stickiness {model.stickiness:.2g}",
        "Syllables": f"{np.count_nonzero(usage)} in use, of which {np.count_nonzero(usage >= COMMON)} "
        f"each hold {COMMON:.1%} of the time or more",
        "Names": _names(segmentation.names),
        "Trust": verdict(segmentation),
        "Labels": _scores(segmentation),
    }
    if preparation.appearance is not None:
        lines["Keypoints"] = lines["Body axis"] = ""
        lines["Tracking"] = (
            f"{'depth' if preparation.appearance.depth else 'grey'} video, as aligned crops; "
            f"{absent:.1%} of frames have no animal, or a hand in view"
        )
    return {heading: text for heading, text in lines.items() if text}


def spoken(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{round(seconds / 60, 1):g} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _names(names: Sequence[str]) -> str:
    return ", ".join(
        f"{'+'.join(str(number) for number, own in enumerate(names) if own == name)} {name}"
        for name in dict.fromkeys(filter(None, names))
    )


def _scores(segmentation: Segmentation) -> str:
    if (scores := segmentation.scores) is None:
        return ""
    text = (
        f"your {len(scores.names)} labels are predicted with accuracy {scores.accuracy:.2f} (chance is "
        f"{1 / len(scores.names):.2f}) and normalised mutual information {scores.nmi:.2f}"
    )
    if (before := accuracy_before_merging(segmentation)) is not None:
        text += f". Before you merged syllables it was {before:.2f}; merges that the labels guided inflate it"
    if scores.hint:
        text += f". {scores.hint} Set it with --label-shift"
    return text


def accuracy_before_merging(segmentation: Segmentation) -> float | None:
    """The score of the syllables as they were fitted, if some have since been merged by name."""
    named = [name for name in segmentation.names if name]
    if len(set(named)) == len(named):
        return None
    scores = dataclasses.replace(segmentation, syllables=segmentation.unmerged).scores
    return None if scores is None else scores.accuracy


def _axis(preparation: Preparation) -> str:
    if len(preparation.keypoints) == 1:
        return "one keypoint has none, so the heading is its direction of travel"
    along = preparation.body.shape[:, 0]
    ends = (
        f"from {preparation.keypoints[along.argmin()]} at the back to {preparation.keypoints[along.argmax()]}"
    )
    if preparation.front_is_known:
        return f"{ends} at the front, which is the way the animal travels"
    return f"{ends} at the front, assumed from the keypoints' order, as the animal travels no clear way"


def _range(values: Iterable[float]) -> str:
    known = [value for value in values if np.isfinite(value)]
    low, high = f"{min(known):.4g}", f"{max(known):.4g}"
    return low if low == high else f"{low} to {high}"
