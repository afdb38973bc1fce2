"""A hierarchical HMM: a slow chain of states, within each of which syllables follow their own Markov chain.

For bouts n with syllable s, length d and slow state z,

    p(s, d, z) = Π p(z[n] | z[n − 1]) p(s[n] | s[n − 1], z[n]) p(d[n] | s[n], z[n]).

The syllables are seen, so z is one `DiscreteChain`, with a step for each bout.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from scipy import special

from conjugax.behavior.structure.script import Script
from conjugax.chains import DiscreteChain
from conjugax.runtime.compiling import jit

_LENGTH_QUANTILES = (0.3, 0.6, 0.9)  # Of each syllable's own bouts. They divide lengths into classes.
_CONCENTRATIONS = 4.0 ** np.arange(1, 8)
_FIRST_ITERATIONS = 5
_MOST_ITERATIONS = 50
_TOLERANCE = 5e-5  # nats a bout


class Batch(NamedTuple):
    """Scripts side by side, padded to one length N.

    Attributes:
        step: (B, N) each bout's cell in a table [previous, syllable].
        length: (B, N) its cell in a table [syllable, class of length].
        sizes: (B,) how many bouts are real.
    """

    step: np.ndarray
    length: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, scripts: Sequence[Script], limits: np.ndarray, width: int) -> Self:
        """`limits` (S, C − 1) are the seconds that divide each syllable's lengths."""
        count, classes = len(limits), limits.shape[1] + 1
        step, length = np.zeros((2, len(scripts), width), np.int32)
        for row, each in enumerate(scripts):
            step[row, : each.size] = each.previous % (count + 1) * count + each.syllable
            length[row, : each.size] = each.syllable * classes + (
                each.seconds[:, None] > limits[each.syllable]
            ).sum(1)
        return cls(step, length, np.array([each.size for each in scripts], np.int32))

    @property
    def real(self) -> np.ndarray:
        return np.arange(self.step.shape[1]) < self.sizes[:, None]


def length_limits(script: Script, num_syllables: int) -> np.ndarray:
    """(S, C − 1) the seconds that divide each syllable's bouts into short, middling, long and very long."""
    limits = np.zeros((num_syllables, len(_LENGTH_QUANTILES)))
    for syllable in np.unique(script.syllable):
        lengths = script.seconds[script.syllable == syllable]
        # Lengths are whole frames, so a limit is put just clear of one.
        limits[syllable] = 1.01 * np.quantile(lengths, _LENGTH_QUANTILES, method="lower")
    return limits


@dataclasses.dataclass(frozen=True, eq=False)
class Hierarchy:
    """The model's probabilities, for K slow states and S syllables.

    Attributes:
        initial: (K,) of the first slow state.
        transition: (K, K) from one bout's slow state to the next's.
        steps: (K, S + 1, S) of a syllable, given the one before it. The last row is for a bout that follows none.
        lengths: (K, S, C) of each class of a bout's length.
        limits: (S, C − 1) the seconds between those classes.
    """

    initial: np.ndarray
    transition: np.ndarray
    steps: np.ndarray
    lengths: np.ndarray
    limits: np.ndarray

    @property
    def count(self) -> int:
        return len(self.initial)

    def log_likelihoods(self, batch: Batch) -> np.ndarray:
        """(B,) of each script."""
        return np.asarray(_log_normalizers(self._potentials(), batch), float)

    def posterior(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, float]:
        """Each bout's state probabilities (B, N, K), the expected switches (K, K), and the log likelihood."""
        marginals, switches, log_likelihoods = map(np.asarray, _moments(self._potentials(), batch))
        return marginals, switches.sum(0, dtype=float), float(log_likelihoods.sum(dtype=float))

    def paths(self, batch: Batch) -> np.ndarray:
        """(B, N) the most probable slow states."""
        return np.asarray(_modes(self._potentials(), batch))

    def states(self, script: Script) -> np.ndarray:
        """(N,) the most probable slow states of one script."""
        if self.count == 1 or not script.size:
            return np.zeros(script.size, int)
        width = 2 ** max(10, script.size.bit_length())  # Few widths need few programs.
        return self.paths(Batch.of([script], self.limits, width))[0, : script.size]

    def reordered(self, order: np.ndarray) -> Self:
        """The same model, whose state k is this one's `order[k]`."""
        return dataclasses.replace(
            self,
            initial=self.initial[order],
            transition=self.transition[np.ix_(order, order)],
            steps=self.steps[order],
            lengths=self.lengths[order],
        )

    def _potentials(self) -> list[np.ndarray]:
        tables = [each.reshape(self.count, -1).T for each in (self.steps, self.lengths)]
        return [np.log(each).astype(np.float32) for each in (self.initial, self.transition, *tables)]


def _chain(potentials: Sequence[ArrayLike], script: Batch) -> DiscreteChain:
    initial, transition, steps, lengths = map(jnp.asarray, potentials)
    return DiscreteChain(initial, transition, steps[script.step] + lengths[script.length], script.sizes)


@jit
def _log_normalizers(potentials: Sequence[ArrayLike], batch: Batch) -> Array:
    return jax.vmap(lambda script: _chain(potentials, script).log_normalizer())(batch)


@jit
def _moments(potentials: Sequence[ArrayLike], batch: Batch) -> tuple[Array, Array, Array]:
    return jax.vmap(lambda script: _chain(potentials, script).moments())(batch)


@jit
def _modes(potentials: Sequence[ArrayLike], batch: Batch) -> Array:
    return jax.vmap(lambda script: _chain(potentials, script).mode())(batch)


def fit_hierarchy(
    batch: Batch, limits: np.ndarray, guesses: Iterable[np.ndarray], most_switching: float
) -> Hierarchy:
    """Expectation maximisation, from whichever guess is ahead after a few iterations.

    Args:
        guesses: (B, N, K) each bout's state probabilities, to start from.
        most_switching: The greatest probability of leaving a slow state after a bout. Without it, the states
            would go to remembering the last syllable but one.
    """

    def improved(marginals: np.ndarray, iterations: int) -> tuple[float, np.ndarray, Hierarchy]:
        switches = np.ones((marginals.shape[2],) * 2)
        previous = -np.inf
        for _ in range(iterations):
            model = _maximize(batch, limits, marginals, switches, most_switching)
            marginals, switches, log_likelihood = model.posterior(batch)
            if abs(log_likelihood - previous) < _TOLERANCE * batch.sizes.sum():
                break
            previous = log_likelihood
        return log_likelihood, marginals, model

    _, ahead, _ = max((improved(each, _FIRST_ITERATIONS) for each in guesses), key=lambda result: result[0])
    return improved(ahead, _MOST_ITERATIONS)[2]


def _maximize(
    batch: Batch, limits: np.ndarray, marginals: np.ndarray, switches: np.ndarray, most_switching: float
) -> Hierarchy:
    count, classes = len(limits), limits.shape[1] + 1
    real = batch.real
    weights = marginals[real].T

    def table(cells: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return np.stack([np.bincount(cells, each, shape[0] * shape[1]).reshape(shape) for each in weights])

    leaving = (switches + 1 / len(switches)) * (1 - np.eye(len(switches)))
    chance = np.minimum(leaving.sum(1) / (switches.sum(1) + 1), most_switching)
    destinations = leaving / np.maximum(leaving.sum(1, keepdims=True), np.finfo(float).tiny)
    return Hierarchy(
        initial=_shares(weights.sum(1, dtype=float) + 1),
        transition=np.diag(1 - chance) + chance[:, None] * destinations,
        steps=_shrunk(table(batch.step[real], (count + 1, count))),
        lengths=_shrunk(table(batch.length[real], (count, classes))),
        limits=limits,
    )


def _shrunk(counts: np.ndarray) -> np.ndarray:
    """Each state's rows of probabilities, from its `counts` (K, rows, outcomes).

    A state has too few bouts for a table of its own. So its prior is the table of all states, tilted towards the
    outcomes that it favours, with the weight that makes its counts likeliest.
    """
    pooled = counts.sum(0)
    common = _shares(pooled + _shares(pooled.sum(0) + 1))
    totals = counts.sum(2, keepdims=True)
    tilt = (counts.sum(1) + 1) / ((totals * common).sum(1) + 1)
    centre = _shares(common * tilt[:, None])
    occurs = counts > 1e-6

    def evidence(concentration: float) -> float:
        prior = concentration * centre[occurs]
        cells = special.gammaln(prior + counts[occurs]) - special.gammaln(prior)
        return cells.sum() + np.sum(special.gammaln(concentration) - special.gammaln(concentration + totals))

    return _shares(counts + max(_CONCENTRATIONS, key=evidence) * centre)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / amounts.sum(-1, keepdims=True)
