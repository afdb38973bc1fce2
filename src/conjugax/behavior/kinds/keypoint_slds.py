"""The kind that models the tracker's own output with a `KeypointSLDS`, and so denoises it.

With the paper's free autoregressions, a pose mostly predicts itself, so states differ in the size of their noise and
hardly at all in posture. Here each state draws the pose towards one of its own, and has its own speed of travel.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.kinds.base import AbstractKind, Decoded, Denoised, Training
from conjugax.behavior.kinds.stickiness import Round, Search, search_stickiness
from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.series import interpolate, is_seen, pieces_of, run_lengths, smooth_median
from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_query
from conjugax.energy.energy import Inferred
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared
from conjugax.fitting.plan import double_precision
from conjugax.fitting.queries import ask
from conjugax.inference import Gibbs
from conjugax.inference.loop import STAGE
from conjugax.models import KeypointSLDS
from conjugax.models.switching.transitions import StickyHDP
from conjugax.runtime.progress import Progress, as_part
from conjugax.runtime.storage import AnyArray

_LATENT_DIM = 4
_HALF_LIFE = 1 / 8  # of the distance from a syllable's own pose, in median bouts
_STICKINESS = 0.2  # while sampling, for each real transition
_SWEEPS = 6
_METHOD = Gibbs(iterations=10, draws=0)
# The model is fitted to windows of this many steps.
_WINDOW = 640
_WINDOWS_PER_STATE = 4
_LEAST_WINDOWS = 100
_GUESSED = 1e-3  # The confidence in the points of a frame that was filled in.


@final
class Keypoints(AbstractKind):
    """A step is (P, D + 3): each keypoint's position, its confidence, how far forward it is, and whether it is trunk.

    The tail is not modelled, since its swings would take the pose's components.
    """

    description = "switching autoregression of pose behind the tracker's noise, adapted from keypoint-MoSeq"
    min_keypoints = 2
    min_steps = 4
    denoises = True

    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        track = stretch.track
        span = stretch.span
        assert track.measured is not None
        assert track.confidence is not None
        # Headings are independent, so a frame with no two sound points needs those that its neighbours imply.
        sound = np.sum(~track.filled[span], 1, keepdims=True) > 1
        measured = sound & is_seen(track.measured[span])
        points = np.where(measured[..., None], track.measured[span], track.points[span])
        confidence = np.where(sound, track.confidence[span], _GUESSED)

        # Smoothing would spread each mistake to its neighbours, so frames between the steps are passed over.
        starts = stretch.edges[:-1]
        wanted = starts[stretch.frame_of[0] - span.start] + np.arange(stretch.steps) * stretch.stride
        times = np.interp(wanted, starts, np.arange(len(starts)))
        before, after = (np.minimum(ends(times), len(points) - 1).astype(int) for ends in (np.floor, np.ceil))
        points = interpolate(points, np.arange(len(points)), times)
        confidence = np.minimum(confidence[before], confidence[after])
        forward = np.broadcast_to(stretch.body.shape[:, 0], confidence.shape)
        trunk = np.broadcast_to(stretch.body.trunk, confidence.shape)
        return np.dstack([points, confidence, forward, trunk]).astype(np.float32)

    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        """Gibbs sampling at one stickiness. Labels come from mean field, so the search tunes it for that alone."""
        states, clock, seed, fitter, _ = training
        windows = _windows(sequences, max(_LEAST_WINDOWS, _WINDOWS_PER_STATE * states))
        trunk = _trunk(windows[0])
        points, confidence = _split(windows, trunk)
        steps = sum(map(len, windows))
        count, dims = points[0].shape[1:]
        model = KeypointSLDS(
            states,
            min(_LATENT_DIM, (count - 1) * dims - 1),
            lags=1,
            transition=StickyHDP(_STICKINESS * steps / states, 5.7, 1000.0),
            persistence=0.5 ** (1 / (_HALF_LIFE * clock.bout * clock.rate)),
            switching_travel=True,
            sweeps=_SWEEPS,
        )

        progress(STAGE, 0, 1)
        prepared = fitter.prepare(model, points, keep_outliers=False, confidence=confidence)
        sampled = fit_prepared(
            model, prepared, _METHOD, seed, checkpoint=fitter.checkpoint, progress=as_part(progress, 0, 2)
        )
        sampled = _widened(_facing(sampled, windows[0][0, trunk, -2]))
        data = _dataset(sampled, windows)

        @functools.cache
        def at(stickiness: float) -> tuple[Fitted, Round]:
            fitted = _stickier(sampled, stickiness * states / steps)
            decoded, bound = _infer(fitted, data)
            median = smooth_median(run_lengths(each.states for each in decoded)) / clock.rate
            usage = np.bincount(np.concatenate([each.states for each in decoded]), minlength=states) / steps
            return dataclasses.replace(fitted, usage=usage), Round(stickiness, median, bound)

        def advance(stickiness: float, previous: Fitted | None, progress: Progress) -> tuple[Fitted, Round]:
            outcome = at(stickiness)
            progress(STAGE, 1, 1)
            return outcome

        return search_stickiness(advance, clock.bout, steps / states, as_part(progress, 1, 2))

    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        decoded, _ = _infer(fitted, _dataset(fitted, sequences))
        modelled = _modelled(fitted, sequences[0])
        return [each._replace(denoised=_among_all(each.denoised, modelled)) for each in decoded]

    def latent_size(self, fitted: Fitted) -> int:
        return fitted.model.sizes()["latent"]

    def score(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> float:
        points, confidence = _split(sequences, _modelled(fitted, sequences[0]))
        return fitted.log_likelihood(points, confidence=confidence).per_frame


def _trunk(sequence: np.ndarray) -> np.ndarray:
    return sequence[0, :, -1] > 0


def _modelled(fitted: Fitted, sequence: np.ndarray) -> np.ndarray:
    """Which keypoints the model describes. That of a run of format 1 has the tail too."""
    return _trunk(sequence) | (len(fitted.params["shape"]) == sequence.shape[1])


def _split(sequences: Sequence[np.ndarray], chosen: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The chosen points and their confidence."""
    return [each[:, chosen, :-3] for each in sequences], [each[:, chosen, -3] for each in sequences]


def _among_all(denoised: Denoised | None, modelled: np.ndarray) -> Denoised:
    """With NaN for each keypoint that the model leaves out."""
    assert denoised is not None
    steps, _, dims = denoised.points.shape
    points = np.full((steps, len(modelled), dims), np.nan)
    points[:, modelled] = denoised.points
    return denoised._replace(points=points)


def _windows(sequences: Sequence[AnyArray], most: int) -> list[np.ndarray]:
    """An even sample of pieces of about one length, so that neither time nor compilation grows with the study."""
    pieces = pieces_of(sequences, _WINDOW)
    # Each range of lengths has its own programs, so the short pieces are left out if the long ones are enough.
    lengths = np.sort([len(piece) for piece in pieces])[::-1]
    least = lengths[min(int(np.searchsorted(np.cumsum(lengths), most * _WINDOW)), len(lengths) - 1)]
    pieces = [piece for piece in pieces if len(piece) >= min(least, _WINDOW // 2)]
    count = round(len(pieces) * min(1, most * _WINDOW / sum(map(len, pieces))))
    return [pieces[index][:] for index in np.linspace(0, len(pieces) - 1, count).round().astype(int)]


def _facing(fitted: Fitted, forward: np.ndarray) -> Fitted:
    """The same model with its heading measured from the body's front, as a track's is."""
    shape = fitted.params["shape"]
    loadings = fitted.params["loadings"]
    front = np.arctan2(forward @ shape[:, 1], forward @ shape[:, 0])
    turned = {"shape": rotate(shape, -front), "loadings": rotate(loadings.mT, -front).mT}
    return dataclasses.replace(fitted, params={**fitted.params, **turned})


def _widened(fitted: Fitted) -> Fitted:
    """The model with each state's steps blurred by the error with which one frame places the centroid.

    The points say little about smaller steps. Mean field then finds those that it expected, and keeps to whichever
    state it started nearest, so that the other slow states label nothing.
    """
    blur = 1 / np.sum(1 / fitted.params["noise_variances"])
    step_variance = fitted.params["step_variance"] + blur
    return dataclasses.replace(fitted, params={**fitted.params, "step_variance": step_variance})


def _stickier(fitted: Fitted, share: float) -> Fitted:
    """With `share` imaginary transitions for each real one: to the same state or, if negative, to any."""
    rows = fitted.params["transition"]
    imaginary = np.eye(len(rows)) if share > 0 else 1 / len(rows)
    transition = (rows + abs(share) * imaginary) / (1 + abs(share))
    return dataclasses.replace(fitted, params={**fitted.params, "transition": transition})


def _dataset(fitted: Fitted, sequences: Sequence[np.ndarray]) -> Dataset:
    points, confidence = _split(sequences, _modelled(fitted, sequences[0]))
    return for_query(fitted.model.needs, fitted.schema, points, {"confidence": confidence})


@double_precision()
def _infer(fitted: Fitted, data: Dataset) -> tuple[list[Decoded], float]:
    """The decoded sequences and the bound for a step, from one run of mean field rather than one a query."""
    params = fitted.params
    bounds, *parts = zip(*ask(_latents, fitted.model, fitted.values, data), strict=True)

    def decoded(states: np.ndarray, pose: np.ndarray, centroid: np.ndarray, heading: np.ndarray) -> Decoded:
        # At the mean heading. The expected points would shrink together wherever that is uncertain.
        centre = params["origin"] + params["body_length"] * centroid
        posed = rotate(params["shape"] + np.einsum("pdm,sm->spd", params["loadings"], pose), heading)
        return Decoded(states, pose, Denoised(posed + centre[:, None], centre, heading))

    return list(map(decoded, *map(data.join, parts))), float(sum(bounds)) / data.num_frames


def _latents(model: KeypointSLDS, inferred: Inferred) -> tuple[Array, ...]:
    found = inferred.statistics
    heading = jnp.arctan2(found["heading"][1], found["heading"][0])
    return inferred.bound, model.states(inferred), found["latent"].mean, found["centroid"].mean, heading
