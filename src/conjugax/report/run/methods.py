"""The methods of a run: what was done to its recordings, in sentences for a paper."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from conjugax.behavior import Segmentation
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.prepare.selection import ON_REQUEST
from conjugax.behavior.quality.tracking import NOTABLE_OFFSET, SWAPS, tracking_record
from conjugax.behavior.syllable_model import BY_USER
from conjugax.report.methods import cite, counted, listing
from conjugax.report.pages import spoken
from conjugax.report.run.record import read_record
from conjugax.report.run.summary import span_of

_SOURCES = {
    "arhmm": ("wiltschko2015",),
    "keypoint-slds": ("weinreb2024",),
    "svae": ("johnson2016",),
}
_VIEWS = {"above": "", "side": " of an animal seen from the side", "head-fixed": " of a head-fixed animal"}


def label_methods(run: Path | None) -> list[str]:
    """The sentences that open the methods of whatever is made from a run. Other tools' labels have none."""
    if run is None:
        return []
    record = read_record(run)
    kind = kind_named(record["settings"]["kind"])
    return record.get("methods") or [  # A run of format 1 has none.
        f"Behaviour was divided into syllables {cite('wiltschko2015')} with conjugax "
        f"{record['versions']['conjugax']}, by {_with_article(kind.description)}."
    ]


def label_descriptions(run: Path | None) -> dict[str, str]:
    """A run's syllables in words, for the foot of a page. Other tools' labels, and runs of format 1, have none."""
    return {} if run is None else read_record(run).get("descriptions", {})


def run_methods(segmentation: Segmentation, versions: Mapping[str, str]) -> list[str]:
    """What was done to find or apply the syllables, with the `versions` that did it."""
    sentences = [
        f"Behaviour was divided into syllables {cite('wiltschko2015')} with conjugax {versions['conjugax']} "
        f"(Python {versions['python']}, JAX {versions['jax']}).",
        _data(segmentation),
        *(_cleaning(segmentation) if segmentation.segmenter.preparation.appearance is None else ()),
        *_model(segmentation),
        *_outcome(segmentation),
        *_curation(segmentation),
        _teaching(segmentation),
    ]
    return list(filter(None, sentences))


def _data(segmentation: Segmentation) -> str:
    preparation = segmentation.segmenter.preparation
    coverage = segmentation.coverage.values()
    start = (
        f"The data were {counted(len(coverage), 'recording')} ({spoken(segmentation.bout_counts.seconds)} in all, "
        f"at {span_of(each.fps for each in coverage)} frames per second)"
    )
    if preparation.appearance is not None:
        video = "depth" if preparation.appearance.depth else "grey"
        cropped = f"{start} of {video} video, from which the animal was cropped and turned to face one way."
        if preparation.appearance.postures is None:
            return cropped
        return (
            f"{cropped} Each crop was scaled to the same total, and what set a recording's crops apart from the "
            "study's in like postures was subtracted."
        )
    keypoints = counted(len(preparation.keypoints), "keypoint")
    names = ", ".join(preparation.keypoints)
    return f"{start} of {keypoints}{_VIEWS[preparation.view]} in {len(preparation.axes)}-D ({names})."


def _cleaning(segmentation: Segmentation) -> list[str]:
    preparation = segmentation.segmenter.preparation
    missing, outlying = np.mean(segmentation.bout_counts.lost(), 1)
    threshold = preparation.min_confidence
    doubted = "doubted by the tracker" if threshold is None else f"scored below {threshold:g}"
    sentences = [
        f"{listing(name for name, why in preparation.ignored.items() if why == reason)} "
        f"({'by choice' if reason == ON_REQUEST else reason})"
        for reason in dict.fromkeys(preparation.ignored.values())
    ]
    sentences = [f"The analysis left out {'; '.join(sentences)}."] if sentences else []
    if tail := np.compress(~preparation.body.trunk, preparation.keypoints).tolist():
        sentences.append(f"The tail ({', '.join(tail)}) had no part in the syllables.")
    sentences.append(
        f"Points that were missing or {doubted} ({missing:.1%}) and outliers ({outlying:.1%}) were filled in."
    )
    if preparation.fixed_length is None:
        sentences.append("Each recording was scaled by its animal's body length.")
    return [*sentences, _corrections(segmentation)]


def _corrections(segmentation: Segmentation) -> str:
    made: Counter[str] = Counter()
    titles = {
        "mirrored": "a mirrored camera",
        "inverted": "a downward vertical axis",
        "absent": "points tracked while no animal was in view",
        **{key: f"swaps of {pair}" for key, pair in SWAPS.items()},
    }
    for coverage in segmentation.coverage.values():
        record = tracking_record(coverage, segmentation.keypoints)
        made.update(title for key, title in titles.items() if record.get(key))
        if any(np.linalg.norm(offset) >= NOTABLE_OFFSET for offset in record.get("offsets", {}).values()):
            made[
                f"keypoints placed {NOTABLE_OFFSET:.0%} of the body's length or more from the study's usual places"
            ] += 1
    counts = [f"{title} ({counted(count, 'recording')})" for title, count in made.items()]
    return f"Corrections were made for {listing(counts)}." if counts else ""


def _model(segmentation: Segmentation) -> list[str]:
    model = segmentation.segmenter
    described = _with_article(kind_named(model.kind).description)
    if model.kind in _SOURCES:
        described += f" {cite(*_SOURCES[model.kind])}"
    if model.preparation.social:
        described += ", together with the distance and bearing of the nearest other animal"
    fitted = (
        "that had been fitted before"
        if segmentation.applied
        else "that was fitted to all recordings together"
    )
    sentences = [f"Frames were labelled, without supervision, by a model {fitted}: {described}."]
    if not model.uses_seed:
        sentences.append(
            f"Its states came from principal direction divisive partitioning {cite('boley1998')}."
        )
    seed = f" (seed {model.seed})" if model.uses_seed else ""
    sentences.append(
        f"It had {counted(len(model.numbering), 'state')}, and its penalty on changes of state was tuned for a "
        f"median bout of {model.clock.bout:g} s{seed}."
    )
    return sentences


def _outcome(segmentation: Segmentation) -> list[str]:
    counts = segmentation.bout_counts
    absent = 1 - np.sum(list(counts.frames.values())) / sum(each.frames for each in counts.coverage.values())
    sentences = [f"Frames with no animal ({absent:.1%}) were not labelled." if absent else ""]
    second = segmentation.segmenter.second_fit
    if second is not None and not segmentation.applied:
        sentences.append(
            f"A second fit, without a fifth of the data, agreed with the first at a normalised mutual information "
            f"of {second.nmi:.2f} and an adjusted Rand index of {second.adjusted_rand:.2f}."
        )
    return sentences


def _curation(segmentation: Segmentation) -> list[str]:
    """What was merged and excluded, and what is left."""
    counts = segmentation.bout_counts
    usage = segmentation.usage()
    merged = segmentation.segmenter.merge(np.arange(len(usage)))
    merges = [
        f"{listing(np.flatnonzero(merged == first))} ({segmentation.names[first]})"
        for first in np.flatnonzero(np.bincount(merged) > 1)
    ]
    sentences = [f"The experimenter merged syllables {'; '.join(merges)}." if merges else ""]
    sentences.append(
        f"This gave {counted(len(counts.bouts), 'syllable')} in {counted(counts.bouts.sum(), 'bout')}, with a "
        f"median duration of {counts.median():.2f} s."
    )
    for is_chosen, why in ((False, "as artefacts of tracking"), (True, "by the experimenter")):
        if numbers := [
            each for each, reason in segmentation.excluded.items() if (reason == BY_USER) == is_chosen
        ]:
            sentences.append(
                f"Left out of the statistics {why}: syllable{'s' if numbers[1:] else ''} {listing(numbers)} "
                f"({usage[numbers].sum():.1%} of the time)."
            )
    return sentences


def _teaching(segmentation: Segmentation) -> str:
    if (behaviors := segmentation.segmenter.behaviors) is None:
        return ""
    return (
        f"Each frame was also classified as one of the behaviours {listing(behaviors.names)}, by a neural network "
        "and a Markov chain that had learned from the experimenter's labels."
    )


def _with_article(words: str) -> str:
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"
