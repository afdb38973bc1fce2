"""Evidence for and against a fit: a second fit that has not seen a fifth of the data."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from conjugax.behavior.kinds.base import AbstractKind, Training
from conjugax.behavior.quality.scores import adjusted_rand, confusion, mutual_information
from conjugax.behavior.series import pieces_of
from conjugax.runtime.messages import called, note
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_FOLDS = 5
# In steps. A piece must hold a few bouts, and a fold must draw on many parts of the study.
_SHORTEST_PIECE = 30
_LONGEST_PIECE = 600
_MOST_STEPS = 300_000
_LEAST_INFORMATION = 0.4  # Below it, the two fits share less than they differ.
_MOST_LOSS = 0.5  # In the log likelihood of a step.


@dataclasses.dataclass(frozen=True, eq=False)
class SecondFit:
    """How a fit to four fifths of the data, and from another seed, compares.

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
    training: Training,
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
    sample = sorted(
        sample[:: math.ceil(steps / _MOST_STEPS)], key=lambda pair: -round(4 * len(pair[0]) / length)
    )
    pieces = [piece[:] for piece, _ in sample]
    first = np.concatenate([path[:] for _, path in sample], dtype=int)
    if len(pieces) < _FOLDS:
        return None
    seen = [piece for number, piece in enumerate(pieces) if number % _FOLDS]
    again = kind.train(seen, training._replace(seed=training.seed + 1), progress).fit

    # Folds of equally many pieces share one compiled program.
    held_out, *others = (
        kind.score(again, pieces[fold::_FOLDS][: len(pieces) // _FOLDS]) for fold in range(_FOLDS)
    )
    second = np.concatenate([each.states for each in kind.decode(again, pieces)])
    counts = confusion(first, second, (training.states, training.states))
    result = SecondFit(
        counts, mutual_information(first, second), adjusted_rand(first, second), held_out, tuple(others)
    )
    if not result.is_stable:
        note(
            f"A second fit finds quite different syllables (they agree by {result.nmi:.2f}, on a scale of 0 to 1). "
            f"Add data or lower {called('num_states')}, and confirm any finding with another number of syllables."
        )
    if not result.generalises:
        note(
            "Held-out frames are described much worse than those that were fitted, so the syllables may not "
            f"carry over to new recordings. Add data, or lower {called('num_states')}."
        )
    return result
