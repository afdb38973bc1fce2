"""The kind that learns an embedding together with its syllables: a structured VAE with a switching LDS prior."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, final

import numpy as np

from conjugax.behavior.features.kinematics import Blocks, aligned_pose, kinematics
from conjugax.behavior.features.projection import Reduction
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.kinds.arhmm import Autoregressive
from conjugax.behavior.kinds.base import AbstractProjected, Decoded, Training
from conjugax.behavior.kinds.stickiness import Round, Search, search_stickiness, sticky
from conjugax.behavior.series import pieces_of, run_lengths, smooth_median
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared, with_usage
from conjugax.inference import NaturalGradient
from conjugax.models import SLDS, SVAE
from conjugax.models.switching.transitions import Sticky
from conjugax.runtime.progress import Progress, as_part, no_progress
from conjugax.runtime.storage import AnyArray

_LATENT = 8
_GUIDING_FEATURES = 10  # The leading components, from which the first syllables are found.
_PIECE = 500
_MOST_PIECES = 48
_HELD = NaturalGradient(iterations=300, holdout=0)
_FREE = NaturalGradient(iterations=600, holdout=0)
_STAGES = 3


@final
class Embedded(AbstractProjected):
    """The first syllables are an AR-HMM's. The networks learn with those held, and then all train together.

    The SVAE's own start would join states and drop spare ones, but behaviour is a continuum to be divided.
    """

    description = "structured variational autoencoder with switching linear dynamics"
    min_keypoints = 2
    min_steps = Autoregressive.min_steps
    reductions: ClassVar = {
        "travel": Reduction(1),
        "turn": Reduction(1),
        "energy": Reduction(1),
        "pose": Reduction(16, least=0.001),
        "picture": Reduction(32, least=1e-5),
    }

    def features(self, stretch: Stretch) -> Blocks:
        if stretch.track.appearance is not None:
            return aligned_pose(stretch)
        moving = kinematics(stretch)
        return {name: moving[name] for name in ("travel", "turn", "energy")} | aligned_pose(stretch)

    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        states, clock, seed, fitter, _ = training
        pieces = pieces_of(sequences, _PIECE)
        sample = [each[:] for each in pieces[:: math.ceil(len(pieces) / _MOST_PIECES)]]
        leading = [each[:, :_GUIDING_FEATURES] for each in sample]
        guide = Autoregressive().train(leading, training, as_part(progress, 0, _STAGES)).fit

        model = SVAE(SLDS(states, min(_LATENT, sample[0].shape[1] + 1), transition=Sticky(1e4)))
        train = functools.partial(fit_prepared, model, seed=seed, checkpoint=fitter.checkpoint)
        labelled = fitter.prepare(model, sample, labels=guide.states(leading))
        held = train(labelled, _HELD, progress=as_part(progress, 1, _STAGES))
        prepared = fitter.prepare(model, pieces)
        free = with_usage(train(prepared, _FREE, init=held, progress=as_part(progress, 2, _STAGES)), prepared)
        decoded = free.prepare(sample, "frames")
        scored = free.prepare(sample, "sums")

        # Training again at each stickiness would take minutes, so the search changes the transitions alone.
        steps_per_state = sum(map(len, sequences)) / states

        def advance(stickiness: float, previous: Fitted | None, progress: Progress) -> tuple[Fitted, Round]:
            prior = sticky(stickiness)
            counts = steps_per_state * free.params["transition"]
            counts = (
                counts
                + np.divide(prior.concentration, states)
                + np.multiply(prior.stickiness, np.eye(states))
            )
            fitted = dataclasses.replace(
                free, params={**free.params, "transition": counts / counts.sum(1)[:, None]}
            )
            median = smooth_median(run_lengths(fitted.states(decoded))) / clock.rate
            return fitted, Round(stickiness, median, fitted.log_likelihood(scored).per_frame)

        return search_stickiness(advance, clock.bout, steps_per_state, no_progress)

    def latent_size(self, fitted: Fitted) -> int:
        assert isinstance(fitted.model, SVAE)
        return fitted.model.latent_dim

    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        return list(map(Decoded, fitted.states(list(sequences)), fitted.encode(list(sequences))))
