"""A hypothesis as a linear model whose residuals can be exchanged (Freedman and Lane, 1983).

The rows are split into error strata: sessions within an animal, animals within a cluster, and clusters. A term is
tested in the strata where it varies, so each is set against the right noise. Residuals never leave their stratum.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from conjugax.behavior.groups.design import (
    Design,
    Hypothesis,
    averaging,
    basis,
    indicators,
    numbered,
    without,
)
from conjugax.behavior.groups.exchange import (
    KEEPS_SIGN,
    Exchange,
    Relabellings,
    arrangement_count,
    rows_by_size,
)

DIGITS = 9  # Differences beyond this digit come from rounding.
_LEAST_SHARE = 0.1  # of what is known of one contrast. A stratum with less is not worth its assumptions.
_AMPLE = 2000  # Relabellings. If shuffles within batches give fewer, the batches are shuffled together.
_UNEQUAL = 1.5  # times as many units in one cell as in another
_UNLUCKY = 0.1  # the chance that a cell's variance is above the largest that its values are taken to allow
_MOST_CELLS = 2_000_000  # of an array of projections


class _Stratum(NamedTuple):
    """The means of some units, less the mean of the larger unit that each belongs to.

    Attributes:
        projection: From the design's rows to the stratum's, (units, rows).
        centring: The leverage that each unit has on its larger unit's mean; zero if there is none.
        parents: That larger unit.
        tested: The hypothesis's columns, less what the nuisance explains.
        nuisance: An orthonormal basis, as is `removed`.
        kinds: See `Exchange`. So too `blocks` and `flips`.
        means: From the design's rows to each unit's mean, (units, rows).
    """

    projection: np.ndarray
    centring: np.ndarray
    parents: np.ndarray
    tested: np.ndarray
    nuisance: np.ndarray
    removed: np.ndarray
    kinds: np.ndarray
    blocks: np.ndarray
    flips: np.ndarray
    means: np.ndarray

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the residuals under the hypothesis."""
        return float(len(self.centring) - self.centring.sum() - self.removed.shape[1])

    def scores(self, values: np.ndarray, is_ranked: bool) -> np.ndarray:
        """The residuals (units, responses, features) under the hypothesis, with unit variance."""
        scores = np.tensordot(self.projection, values, 1).round(DIGITS)
        if is_ranked:
            scores = stats.rankdata(scores, axis=0)
            if self.centring.any():
                scores = without(basis(indicators(self.parents)), scores)
        scores = without(self.removed, scores)
        size = np.sqrt(np.sum(scores**2, axis=(0, 1)) / max(self.freedom, 1))
        return scores / np.where(size > 10.0**-DIGITS, size, np.inf)


@dataclasses.dataclass(frozen=True, eq=False)
class LinearModel:
    """A hypothesis on the strata that know of it, whose units are stacked as the model's rows.

    Attributes:
        is_pooled: Whether all rows share one estimate of the variance. Otherwise each brings its own squared
            residual, corrected for its leverage, which makes F robust to unequal variances. For two groups it is
            then the square of Welch's t, and for a balanced design the F of an analysis of variance.
    """

    strata: list[_Stratum]
    is_pooled: bool

    @classmethod
    def of(cls, design: Design, hypothesis: Hypothesis, is_pooled: bool) -> "LinearModel | None":
        """None if these rows cannot test the hypothesis."""
        strata = list(_strata(design, hypothesis))
        information = np.sum(basis(np.vstack([each.tested for each in strata])) ** 2, axis=1)
        shares = np.split(information, np.cumsum([len(each.tested) for each in strata]))
        strata = [each for each, share in zip(strata, shares, strict=False) if share.sum() >= _LEAST_SHARE]
        return cls(strata, is_pooled) if strata else None

    @functools.cached_property
    def exchange(self) -> Exchange:
        def stacked(field: str) -> np.ndarray:
            parts = [(at, label) for at, each in enumerate(self.strata) for label in getattr(each, field)]
            return numbered(np.array(parts))

        flips = np.concatenate([each.flips for each in self.strata])
        changes = flips != KEEPS_SIGN
        flips[changes] = numbered(flips[changes, None])
        return Exchange(stacked("blocks"), stacked("kinds"), flips)

    @property
    def freedom(self) -> float:
        return sum(each.freedom for each in self.strata)

    def scores(self, values: np.ndarray, is_ranked: bool = False) -> np.ndarray:
        """What is exchanged, from values (rows, responses, features)."""
        largest = np.abs(values).max(axis=(0, 1))
        values = values / np.where(largest > 0, largest, 1)
        return np.concatenate([each.scores(values, is_ranked) for each in self.strata])

    def direction(self, scores: np.ndarray) -> np.ndarray:
        """The correlation of each feature's first response with the first tested column, given the nuisance."""
        column = np.concatenate([each.tested[:, 0] for each in self.strata])
        return column @ scores[:, 0] / np.linalg.norm(column) / np.sqrt(max(self.freedom, 1))

    def explained(self, scores: np.ndarray, relabellings: Relabellings) -> np.ndarray:
        """F / (1 + F), or if variances are pooled the partial R², as (relabellings, features).

        The whole model is fitted again to each rearrangement. A feature's responses add their sums of squares.
        """
        span, weights, fitted = self._fit
        count = len(relabellings.donors)
        rows, responses, features = scores.shape
        noise = weights[relabellings.donors] @ np.sum(scores**2, axis=1)
        shares = np.empty((count, features))
        step = max(1, _MOST_CELLS // (span.shape[1] * max(rows, responses * features)))
        for start in range(0, count, step):
            at = slice(start, start + step)
            parts = _projected(span, scores.reshape(rows, -1), *(each[at] for each in relabellings))
            effect = parts[: self._tested.shape[1]]
            squares = [
                np.einsum("kbc,kbc->bc", one, other).reshape(-1, responses, features).sum(1)
                for one, other in ((effect, effect), (parts, np.tensordot(fitted, parts, 1)))
            ]
            residual = np.maximum(noise[at] - squares[1], 0)
            shares[at] = squares[0] / (squares[0] + residual + 10.0 ** -(DIGITS + 3))
        return shares

    def welch_p(self, scores: np.ndarray, statistic: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """The p-value of each F with Satterthwaite's degrees of freedom.

        Shuffles lend one cell the others' degrees of freedom, which it does not have if it varies more. So does
        Satterthwaite's estimate, whenever a small cell happens to vary less than it should. Each small cell is
        therefore also given the largest variance that its values allow, and the fewest degrees of freedom are used.
        """
        members = indicators(
            numbered(np.vstack([each.means for each in self.strata]) @ indicators(spreads))
        ).T
        sizes = members.sum(1)
        _, weights, _ = self._fit
        variances = (members * weights) @ np.sum(without(self._whole, scores) ** 2, axis=1)
        own = np.maximum(members @ self._spare, 1)
        freedom = _satterthwaite(variances, own)
        for small in np.flatnonzero(_UNEQUAL * sizes <= sizes.max()):
            raised = variances.copy()
            raised[small] *= own[small] / stats.chi2.ppf(_UNLUCKY, own[small])
            freedom = np.minimum(freedom, _satterthwaite(raised, own))
        return np.nan_to_num(stats.f.sf(statistic, self._tested.shape[1], freedom))

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        """A basis of the model that begins with the tested one."""
        return np.hstack([self._tested, linalg.block_diag(*(each.nuisance for each in self.strata))])

    @functools.cached_property
    def _spare(self) -> np.ndarray:
        """One less each row's leverage."""
        centring = np.concatenate([each.centring for each in self.strata])
        return 1 - np.sum(self._whole**2, axis=1) - centring

    @functools.cached_property
    def _tested(self) -> np.ndarray:
        return basis(np.vstack([each.tested for each in self.strata]))

    @functools.cached_property
    def _fit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A basis B that begins with the tested one, weights w, and a small matrix A.

        The weighted sum of the squared residuals of any e is then `w @ e**2 - (e @ B) @ A @ (e @ B)`.
        """
        whole = self._whole
        weights = np.ones(len(whole))
        if not self.is_pooled:
            weights = np.sum(self._tested**2, axis=1) / np.where(self._spare > 1e-8, self._spare, np.inf)
        span = np.hstack([whole, basis(without(whole, weights[:, None] * whole))])
        rest = without(whole, span)
        return span, weights, (span.T * weights) @ span - (rest.T * weights) @ rest


def _satterthwaite(variances: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """The degrees of freedom of the sum of `variances` (cells, features). NaN if that is zero."""
    doubt = np.sum(variances**2 / freedom[:, None], axis=0)
    return variances.sum(0) ** 2 / np.where(doubt > 0, doubt, np.nan)


def _projected(span: np.ndarray, data: np.ndarray, donors: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The data on each rearranged basis, (basis, relabellings, columns). Whichever is narrower is moved."""
    count, rows = donors.shape
    if span.shape[1] <= data.shape[1]:
        moved = span.T.take(donors, axis=1) * signs
        return (moved.reshape(-1, rows) @ data).reshape(span.shape[1], count, -1)
    takers = np.empty_like(donors)
    np.put_along_axis(takers, donors, np.arange(rows), axis=1)
    # Rows that change sign never change places, so the signs need no rearranging.
    moved = data.T.take(takers, axis=1) * signs
    return (moved.reshape(-1, rows) @ span).reshape(-1, count, span.shape[1]).transpose(2, 1, 0)


def _strata(design: Design, hypothesis: Hypothesis) -> Iterator[_Stratum]:
    """From the finest to the coarsest. A unit that is alone in its parent tells nothing in that stratum."""
    animal = np.unique(design.animal, return_inverse=True)[1]
    cluster = np.unique(design.cluster, return_inverse=True)[1]
    home = np.zeros(animal.max() + 1, int)
    home[animal] = cluster
    animals = averaging(animal)
    clusters = averaging(home) @ animals
    session = numbered(np.column_stack([animal, hypothesis.cells]))
    sessions = averaging(session)
    owner = animal[np.unique(session, return_index=True)[1]]
    for means, parents, simpler, flips in (
        (sessions, owner, sessions @ hypothesis.simpler, None if hypothesis.swaps_sessions else home[owner]),
        (animals, home, np.ones((len(home), 1)), None),
    ):
        if len(parents) > parents.max() + 1:
            hat = _hat_within(parents, simpler)
            if (kept := hat.diagonal() < 1 - 1e-8).any():
                projection = (means - hat @ means)[kept]
                own = None if flips is None else flips[kept]
                yield _stratum(hypothesis, means[kept], projection, hat.diagonal()[kept], parents[kept], own)
    # No shuffle moves the grand mean, so to test it is to change the signs of whole clusters.
    is_grand_mean = not np.ptp(hypothesis.tested, axis=0).any()
    everyone = np.zeros(len(clusters), int)
    flips = np.arange(len(clusters)) if is_grand_mean else None
    yield _stratum(hypothesis, clusters, clusters, np.zeros(len(clusters)), everyone, flips)


def _hat_within(parents: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The matrix (units, units) that fits these columns to each parent's units apart."""
    hat = np.zeros((len(parents), len(parents)))
    for rows in rows_by_size(parents):
        hat[rows[:, :, None], rows[:, None]] = columns[rows] @ np.linalg.pinv(columns[rows], 1e-8)
    return hat


def _stratum(
    hypothesis: Hypothesis,
    means: np.ndarray,
    projection: np.ndarray,
    centring: np.ndarray,
    parents: np.ndarray,
    flips: np.ndarray | None,
) -> _Stratum:
    """Its units change sign by `flips` or, without those, are shuffled within their parents."""
    tested = projection @ hypothesis.tested
    nuisance = projection @ hypothesis.nuisance
    kinds = numbered(np.hstack([tested, nuisance]))
    if flips is None:
        flips = np.full(len(parents), KEEPS_SIGN)
        # Shuffles among rows of one batch and one sex stay right, however those differ in spread or skew.
        blocks = numbered(np.column_stack([parents, means @ indicators(hypothesis.blocks)]))
        if arrangement_count(blocks, numbered(tested)) < _AMPLE:
            blocks = parents
    else:
        blocks = np.arange(len(parents))
    span = basis(nuisance)
    removed = basis(projection @ hypothesis.removed)
    return _Stratum(
        projection, centring, parents, without(span, tested), span, removed, kinds, blocks, flips, means
    )
