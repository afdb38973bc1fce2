"""Finding assignments that meet no zero of any table, where changes of one variable at a time cannot."""

from collections.abc import Iterable

import numpy as np

from conjugax.graphs.tables import UNKNOWN, Tables, impossible

_MOST_DEAD_ENDS = 2000


class Search:
    """Backtracking in a random order of states. After each choice it drops the states that some table rules out."""

    def __init__(self, tables: Tables, codes: np.ndarray) -> None:
        self._observed = bool(np.any(codes != UNKNOWN))
        pairs = zip(tables.scopes, tables.logs, strict=True)
        self._rules = [(scope, np.argwhere(log > -np.inf).T) for scope, log in pairs if log.min() == -np.inf]
        self._rules_of: list[list[int]] = [[] for _ in codes]
        for rule, (scope, _) in enumerate(self._rules):
            for v in scope:
                self._rules_of[v].append(rule)
        self._open = [
            (np.arange(size) == code) | (code == UNKNOWN)
            for size, code in zip(tables.sizes, codes, strict=True)
        ]
        if not self._narrow(self._open, range(len(self._rules))):
            raise impossible(self._observed)

    def find(self, rng: np.random.Generator) -> np.ndarray | None:
        """The codes of a possible assignment, or None if it gives up. It is an error if there proves to be none."""
        order = sorted(range(len(self._open)), key=lambda v: -len(self._rules_of[v]))
        branches: list[tuple[list[np.ndarray], int, list[int]]] = [(list(self._open), 0, [])]
        dead_ends = 0
        while branches and dead_ends < _MOST_DEAD_ENDS:
            states, turn, rules = branches.pop()
            if not self._narrow(states, rules):
                dead_ends += 1
                continue
            while turn < len(order) and states[order[turn]].sum() == 1:
                turn += 1
            if turn == len(order) or not self._rules_of[v := order[turn]]:
                return np.array([(own * (1 + rng.random(len(own)))).argmax() for own in states])
            chosen = np.arange(len(states[v])) == rng.choice(np.flatnonzero(states[v]))
            for part in (states[v] & ~chosen, chosen):
                branches.append(([*states[:v], part, *states[v + 1 :]], turn, self._rules_of[v]))
        if not branches:
            raise impossible(self._observed)
        return None

    def _narrow(self, states: list[np.ndarray], rules: Iterable[int]) -> bool:
        """Drops from `states` those in no allowed entry of some table, and says whether any assignment is left."""
        waiting = set(rules)
        while waiting:
            scope, entries = self._rules[waiting.pop()]
            entries = entries[:, np.all([states[v][own] for v, own in zip(scope, entries, strict=True)], 0)]
            if not entries.size:
                return False
            for v, own in zip(scope, entries, strict=True):
                if ((left := np.bincount(own, minlength=len(states[v])) > 0) != states[v]).any():
                    states[v] = left
                    waiting.update(self._rules_of[v])
        return True
