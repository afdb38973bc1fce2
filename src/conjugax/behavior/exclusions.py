"""Leaving out of a new run's statistics the syllables that describe the tracker, and not the animal."""

import dataclasses
import functools

import numpy as np

from conjugax.behavior.features.stretch import stretches_of
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.measures.bouts import NO_ANIMAL
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.quality.artefacts import fault, is_told_without_point
from conjugax.behavior.segmentation import Segmentation
from conjugax.behavior.series import typical
from conjugax.runtime.messages import note, some_of


def _hides_a_point(result: Segmentation, syllable: int) -> bool:
    """Whether it is shown to be a behaviour that hides a point. That takes a kind to which lost points are unknown."""
    model = result.segmenter
    if model.projection is None or model.projection.norms is None:
        return False
    kind = kind_named(model.kind)
    body = model.preparation.body

    def label(track: Track) -> np.ndarray:
        stretches = stretches_of(track.reflected(), body, model.clock, kind.min_steps)
        decoded = kind.decode(model.fitted, [kind.observe(each, model.projection) for each in stretches])
        syllables = np.full(len(track.points), NO_ANIMAL)
        for stretch, each in zip(stretches, decoded, strict=True):
            syllables[stretch.span] = model.numbering[each.states[stretch.step_of]]
        return syllables

    names = sorted(result.tracks)
    frames = [result.bout_counts.frames[name] for name in names]
    sample = [names[at] for at in typical([each.sum() if each[syllable] else 0 for each in frames])]
    return is_told_without_point(syllable, sample, result.tracks, result.syllables, body.trunk, label)


def without_artefacts(result: Segmentation) -> Segmentation:
    """Marks the syllables of a new fit that describe the tracker, so that statistics leave them out."""
    model = result.segmenter
    faults = {
        number: fault(each, model.preparation, model.clock, functools.partial(_hides_a_point, result, number))
        for number, each in result.quality.items()
    }
    if not (found := [f"{number} ({why})" for number, why in faults.items() if why]):
        return result
    note(
        f"These syllables look like faults of tracking, so comparisons and exports leave them out: {some_of(found)}. "
        "If one is real behaviour, `conjugax name` can include it."
    )
    exclusions = tuple(faults.get(number, "") for number in range(len(model.names)))
    return dataclasses.replace(result, segmenter=dataclasses.replace(model, exclusions=exclusions))
