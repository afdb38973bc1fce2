"""Evidence for and against a fit: a second fit, from another seed, that has not seen a fifth of the data."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.kinds.base import AbstractKind
from conjugax.behavior.kinds.fitter import Fitter
from conjugax.behavior.prepare.series import pieces_of
from conjugax.behavior.quality.scores import adjusted_rand, confusion, mutual_information
from conjugax.runtime.messages import note
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_FOLDS = 5
_SHORTEST_PIECE, _LONGEST_PIECE = 30, 600
_MOST_STEPS = 300_000
_LEAST_INFORMATION = 0.4
_MOST_LOSS = 0.5  # Nats a step.


@dataclasses.dataclass(frozen=True, eq=False)
class SecondFit:
    """How a fit from another seed, to four fifths of the data, compares.

    Attributes:
        counts: The steps, by [the run's state, the second fit's].
        nmi: The normalised mutual information of the two fits' labels, over all steps.
        adjusted_rand: Their adjusted Rand index.
        held_out: The second fit's log likelihood of the fifth that it did not see, in nats a step.
        seen: That of each other fifth.
    """

    counts: np.ndarray = dataclasses.field(repr=False)
    nmi: float
    adjusted_rand: float
    held_out: float
    seen: tuple[float, ...]

    @property
    def is_stable(self) -> bool:
        return self.nmi >= _LEAST_INFORMATION

    @property
    def generalises(self) -> bool:
        """Fifths differ in what the animal does, so only a loss well beyond their spread counts."""
        return bool(np.mean(self.seen) - self.held_out <= max(_MOST_LOSS, 4 * np.std(self.seen, ddof=1)))


def fit_again(
    kind: AbstractKind,
    sequences: Sequence[AnyArray],
    paths: Sequence[AnyArray],
    states: int,
    clock: Clock,
    seed: int,
    fitter: Fitter,
    progress: Progress,
) -> SecondFit | None:
    """Compares a second fit with `paths`, the first one's states. None if there is too little to hold out.

    Of a large study it takes an even sample.
    """
    steps = sum(map(len, sequences))
    length = min(_LONGEST_PIECE, steps // (2 * _FOLDS))
    if length < _SHORTEST_PIECE:
        return None
    sample = list(zip(pieces_of(sequences, length), pieces_of(paths, length), strict=True))
    # Longest first, so that each fold gets its share of the steps. Among equals, the order is that of time.
    sample = sorted(sample[:: -(-steps // _MOST_STEPS)], key=lambda pair: -round(4 * len(pair[0]) / length))
    pieces, first = (
        [piece[:] for piece, _ in sample],
        np.concatenate([path[:] for _, path in sample], dtype=int),
    )
    if len(pieces) < _FOLDS:
        return None
    seen = [piece for number, piece in enumerate(pieces) if number % _FOLDS]
    again = kind.train(seen, states, clock, seed + 1, fitter, progress).fit

    # Folds of equally many pieces share one compiled program.
    held_out, *others = (
        kind.score(again, pieces[fold::_FOLDS][: len(pieces) // _FOLDS]) for fold in range(_FOLDS)
    )
    second = np.concatenate([each.states for each in kind.decode(again, pieces)])
    counts = confusion(first, second, (states, states))
    result = SecondFit(
        counts, mutual_information(first, second), adjusted_rand(first, second), held_out, tuple(others)
    )
    if not result.is_stable:
        note(
            f"Another seed finds quite different syllables (normalised mutual information {result.nmi:.2f}). "
            "Add data or use fewer --states, and confirm any finding with a second --seed."
        )
    if not result.generalises:
        note(
            f"Held-out frames fit much worse than fitted ones, by {np.mean(others) - held_out:.2f} nats a step, so "
            "the syllables may not carry over to new recordings. Add data, or use fewer --states."
        )
    return result
