"""Video from a model of video: what each syllable looks like to it, and what it expects to come next."""

import dataclasses
from typing import NamedTuple

import numpy as np

from conjugax.behavior.features.stretch import Stretch, stretches_of
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.segmentation import Segmentation, Segmenter
from conjugax.errors import DataError, ModelError
from conjugax.fitting import Fitted
from conjugax.runtime.settings import check_count

_CONTEXT = 4  # bouts, from which a forecast starts
_FUTURES = 100


class VideoForecasts(NamedTuple):
    """Forecasts of a bout's length, from M moments. Pictures are crops as the run's components show them.

    Attributes:
        times: (M,) the moments, in seconds on the recording's own clock.
        ahead: (S,) the seconds from a moment to each step after it.
        last: (M, h, w) the last picture that the model was shown.
        real: (M, S, h, w) what came next.
        expected: (M, S, h, w) the mean of the model's futures.
        drawn: (M, S, h, w) one of them.
    """

    times: np.ndarray
    ahead: np.ndarray
    last: np.ndarray
    real: np.ndarray
    expected: np.ndarray
    drawn: np.ndarray


def draw_video(segmentation: Segmentation, syllable: int, *, seed: int = 0) -> np.ndarray:
    """New crops (S, h, w) of one syllable, at the model's steps, for one and a half median bouts.

    The animal enters it from the syllable that most often comes before it.

    Args:
        segmentation: A run of video, of the kind "svae" or "arhmm".
        syllable: Its number.
        seed: Each gives another performance.
    """
    segmenter = segmentation.segmenter
    _require_generative(segmenter)
    if syllable not in range(len(segmenter.numbering)):
        raise DataError(
            f"There is no syllable {syllable}: the run's are 0 to {len(segmenter.numbering) - 1}."
        )
    bout = round(segmenter.clock.bout * segmenter.clock.rate)
    before = segmentation.transitions()[:, syllable].argmax()
    states = np.argsort(segmenter.numbering)[np.array([before, syllable])]
    drawn = segmenter.fitted.sample(states=np.repeat(states, [bout, bout + bout // 2]), seed=seed)
    return _pictures(segmenter, drawn[bout:])


def forecast_video(
    segmentation: Segmentation, recording: str, moments: int = 50, *, seed: int = 0
) -> VideoForecasts | None:
    """Forecasts from evenly spaced moments of a recording. None if the animal is never in view for long enough.

    Args:
        segmentation: A run of video, of the kind "svae" or "arhmm".
        recording: Its name. The longest stretch in which the animal is seen is used.
        moments: The most forecasts to make.
        seed: Of the simulated futures.
    """
    segmenter = segmentation.segmenter
    _require_generative(segmenter)
    check_count("moments", moments)
    if recording not in segmentation.tracks:
        raise DataError(f"The run has no recording called {recording!r}.")
    kind = kind_named(segmenter.kind)
    clock = segmenter.clock
    bout = round(clock.bout * clock.rate)
    context = _CONTEXT * bout
    track = segmentation.tracks[recording]
    stretches = stretches_of(track, segmenter.preparation.body, clock, context + 2 * bout)
    if not stretches:
        return None
    stretch = max(stretches, key=lambda each: each.steps)
    starts = np.unique(np.linspace(0, stretch.steps - context - 2 * bout, moments).astype(int))

    # The past is measured on its own frames, since smoothing would let the future into it.
    pasts = [_part(stretch, start, context) for start in starts]
    shown = [kind.observe(past, segmenter.projection)[:context] for past in pasts]
    wholes = [
        kind.observe(_part(stretch, start, context + 2 * bout), segmenter.projection) for start in starts
    ]
    states = np.argsort(segmenter.numbering)[segmentation.unmerged[recording][stretch.frame_of]]
    forecasts = _switching_as(segmenter.fitted, states).forecast(shown, bout, draws=_FUTURES, seed=seed)
    details = np.zeros((len(shown), bout, shown[0].shape[1]))
    if segmenter.kind == "svae":
        rebuilt = segmenter.fitted.reconstruct(shown, samples=1, seed=seed)
        details = np.stack([_fading(past - own, bout) for past, own in zip(shown, rebuilt, strict=True)])
    return VideoForecasts(
        times=track.timeline.time_at(np.array([past.span.stop for past in pasts])),
        ahead=np.arange(1, bout + 1) / clock.rate,
        last=_pictures(segmenter, np.stack([each[-1] for each in shown])),
        real=_pictures(
            segmenter,
            np.stack([whole[len(past) :][:bout] for whole, past in zip(wholes, shown, strict=True)]),
        ),
        expected=_pictures(segmenter, details + [each.mean for each in forecasts]),
        drawn=_pictures(segmenter, details + [each.draws[0] for each in forecasts]),
    )


def _switching_as(fitted: Fitted, states: np.ndarray) -> Fitted:
    """The model with transitions counted from these states. Its own hold a penalty, and would seldom end a bout."""
    size = len(fitted.params["transition"])
    counts = np.full((size, size), 1 / size)
    np.add.at(counts, (states[:-1], states[1:]), 1)
    return dataclasses.replace(
        fitted, params={**fitted.params, "transition": counts / counts.sum(1, keepdims=True)}
    )


def _fading(errors: np.ndarray, steps: int) -> np.ndarray:
    """What the latent missed of the last step, carried forward (steps, N) as a first-order autoregression.

    The model takes these `errors` (S, N) for noise, but they are details of the body's shape, which last a while.
    """
    power = np.sum(errors**2, 0)
    persistence = np.sum(errors[1:] * errors[:-1], 0) / np.maximum(power, np.finfo(power.dtype).tiny)
    return errors[-1] * persistence ** np.arange(1, steps + 1)[:, None]


def _part(stretch: Stretch, start: int, steps: int) -> Stretch:
    """The frames of so many steps, from the step `start`."""
    first, stop = np.searchsorted(stretch.step_of, [start, start + steps])
    span = slice(stretch.span.start + first, stretch.span.start + max(stop, first + 2))
    edges = stretch.edges[first:][: span.stop - span.start + 1]
    return dataclasses.replace(stretch, span=span, edges=edges - edges[0])


def _pictures(segmenter: Segmenter, observed: np.ndarray) -> np.ndarray:
    """From what the model sees (..., N) back to crops. The components of the picture are the last of its features."""
    appearance = segmenter.preparation.appearance
    projection = segmenter.projection
    assert appearance is not None
    assert projection is not None
    features = projection.mean + observed / projection.deviations @ np.linalg.pinv(projection.matrix)
    return appearance.pictures(features[..., -len(appearance.basis) :])


def _require_generative(segmenter: Segmenter) -> None:
    if segmenter.preparation.appearance is None or segmenter.kind not in ("svae", "arhmm"):
        raise ModelError("Only a run of video, of the kind svae or arhmm, can draw or forecast video.")
