"""What queries return."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from conjugax.runtime.reprs import shapes


class LogLikelihood(NamedTuple):
    """In nats, in the user's units; higher is better.

    Attributes:
        frames: those with at least one observed cell, which `per_frame` divides by.
        kind: whether `total` is exact, a lower bound or a Monte Carlo estimate.
    """

    total: float
    per_frame: float
    frames: int
    kind: Literal["exact", "bound", "estimate"]

    def __repr__(self) -> str:
        numbers = f"total {self.total:.7g}, per_frame {self.per_frame:.5g}, frames {self.frames}"
        return f"<LogLikelihood ({self.kind}): {numbers}>"


class Posterior(NamedTuple):
    """The latent variables of each frame, given the whole sequence. What a model lacks is None."""

    probabilities: np.ndarray | None = None  # of the states, (T, K), or (T, chains, K) for several chains
    mean: np.ndarray | None = None  # of the continuous latent, (T, M)
    covariance: np.ndarray | None = None  # (T, M, M)

    def __repr__(self) -> str:
        return shapes(self)


class Forecast(NamedTuple):
    """The coming frames: `mean` and `variance` (steps, D), and whole simulated futures (draws, steps, D)."""

    mean: np.ndarray
    variance: np.ndarray
    draws: np.ndarray

    def __repr__(self) -> str:
        return shapes(self)


class StandardErrors(NamedTuple):
    """The standard error of every entry of every param, in the user's units. That of a held entry is zero.

    Attributes:
        params: those of `Fitted.params`.
        subjects: those of each subject's own params, by the subject's name.
    """

    params: dict[str, np.ndarray]
    subjects: Mapping[str, dict[str, np.ndarray]]


class Population(NamedTuple):
    """What a fit with subjects keeps beside the shared params.

    Attributes:
        subjects: each one's own params, by its name.
        spreads: for each block that varies, its log spreads, in standardised units.
    """

    subjects: Mapping[str, Mapping[str, np.ndarray]]
    spreads: Mapping[str, np.ndarray]


class Section(NamedTuple):
    """Something that travels in a model file beside the model, with a version of its own.

    Attributes:
        version: of the section's own layout.
        settings: anything that JSON can hold.
        arrays: by name.
    """

    version: int
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
