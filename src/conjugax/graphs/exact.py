"""Exact queries on numbered tables. Evidence enters as a vector, so one plan serves them all."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from conjugax.errors import FitError
from conjugax.graphs import contraction
from conjugax.graphs.plan import plan_for
from conjugax.graphs.tables import UNKNOWN, Tables, flat_evidence, flat_layout, impossible

_MOST_ENTRIES = 2**22  # of all the rows that are contracted at once


class Exact:
    """`codes` are the evidence: each variable's observed state, or `UNKNOWN`."""

    def __init__(self, tables: Tables, max_cost: float) -> None:
        self.tables = tables
        self.plan = plan_for(tables.sizes, tables.scopes, max_cost)

    def log_normalizer(self, codes: np.ndarray) -> float:
        return self._collect(codes, np.logaddexp.reduce)[0]

    def marginals(self, codes: np.ndarray) -> np.ndarray:
        """The probability of every state, as a flat vector."""
        solver, flat = self._solver(codes)
        total, found = contraction.moments(solver.plan, solver._potentials, flat)
        _require_possible(total, codes)
        # Rounding must not leave an observed state a hair from certain, nor any state above it.
        owners, _ = flat_layout(solver.tables.sizes)
        found = found / np.bincount(owners, found)[owners]
        if solver is self:
            return found
        whole = np.zeros(sum(self.tables.sizes))
        whole[flat_evidence(self.tables.sizes, codes) == 0] = found
        return whole

    def most_probable(self, codes: np.ndarray) -> np.ndarray:
        return self._assign(codes, np.max, 1, lambda logits: logits.argmax(0))[0]

    def sample(self, codes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._assign(
            codes, np.logaddexp.reduce, count, functools.partial(contraction.draw_rows, rng=rng)
        )

    def expect(
        self, logs: Sequence[np.ndarray], rows: np.ndarray, weights: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Under other tables, the weighted sum over rows of codes of each factor's marginal, and each row's log Z."""
        self.plan.require_affordable()
        most = max(1, _MOST_ENTRIES // (self.plan.cost + self.plan.slots[0].size))
        chunk = min(most, 2 ** (len(rows) - 1).bit_length())
        spare = -len(rows) % chunk
        padded = np.pad(rows, [(0, spare), (0, 0)], "edge").reshape(-1, chunk, rows.shape[1])
        counts = [np.zeros_like(log) for log in logs]
        totals = []
        for part, shares in zip(padded, np.pad(weights, (0, spare)).reshape(-1, chunk), strict=True):
            flats = flat_evidence(self.tables.sizes, part)
            with jax.enable_x64(True):
                found, total = jax.device_get(
                    contraction.expected_counts(self.plan, list(logs), flats, shares)
                )
            counts = list(map(np.add, counts, found))
            totals.append(total)
        return counts, np.concatenate(totals)[: len(rows)]

    @functools.cached_property
    def _potentials(self) -> list[np.ndarray]:
        return [np.asarray(part, float) for part in contraction.potentials(self.plan, self.tables.logs)]

    def _solver(self, codes: np.ndarray) -> tuple["Exact", np.ndarray]:
        """Itself and the evidence; or, if it is too wide, the narrower network that the evidence leaves."""
        if self.plan.affordable or np.all(codes == UNKNOWN):
            return self, flat_evidence(self.tables.sizes, codes)
        narrower = Exact(self.tables.given(codes), self.plan.max_cost)
        return narrower, np.zeros(sum(narrower.tables.sizes))

    def _collect(self, codes: np.ndarray, reduce: Callable) -> tuple[float, "Exact", list[np.ndarray]]:
        solver, flat = self._solver(codes)
        total, tables = contraction.collect(solver.plan, solver._potentials, flat, reduce)
        _require_possible(total, codes)
        return float(total), solver, tables

    def _assign(self, codes: np.ndarray, reduce: Callable, count: int, choose: Callable) -> np.ndarray:
        _, solver, tables = self._collect(codes, reduce)
        return np.where(codes == UNKNOWN, contraction.trace_back(solver.plan, tables, count, choose), codes)


def _require_possible(total: float, codes: np.ndarray) -> None:
    if total == -np.inf:
        raise impossible(bool(np.any(codes != UNKNOWN)))
    if not math.isfinite(total):
        raise FitError(
            "The logarithms of the factors overflow when they are added; subtract a constant from each."
        )
