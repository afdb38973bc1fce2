"""Holding entries of a model's params, which are in the user's units, while its values are fitted.

A model says how values and params correspond only through `to_params` and `from_params`. Random params with the held
entries in place therefore serve as examples of the allowed values, from which the engine restricts each block.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.blocks.parameters import AbstractGlobal
from conjugax.energy.constraints.restrict import restricted, with_blocks
from conjugax.energy.energy import Energy
from conjugax.errors import FitError, ModelError
from conjugax.inference.conjugate.em import converge_em
from conjugax.inference.conjugate.sweep import State, estimates, points
from conjugax.inference.gradient.training import HeldWeights
from conjugax.models.base import AbstractModel, Values
from conjugax.models.given import Declared, combined, overlaid, zeros_of
from conjugax.models.init.guesses import SAMPLE_FRAMES
from conjugax.models.parameters import Parameter, Params
from conjugax.runtime.compiling import jit

_SHAKE = 1e-3  # of an array's size: little enough to leave a precision matrix positive definite
_TOLERANCE = 1e-5  # of an entry's size, by which a change of units may round it
_TRIAL_SWEEPS = 8  # on large data

nearest_values = jit(Energy.nearest)


def declared_of(model: AbstractModel, schema: Schema) -> tuple[Declared, dict[str, int]]:
    """The model's parameters and the sizes of their axes. Any that it does not declare are arrays of real numbers."""
    known = model.known_parameters()
    declared = {}
    sizes: dict[str, int] = {}
    for name, array in model.to_params(jax.device_get(model.neutral(schema)), schema).items():
        declared[name] = known.get(name, Parameter(tuple(f"{name} {axis}" for axis in range(np.ndim(array)))))
        sizes |= zip(declared[name].axes, np.shape(array), strict=True)
    return declared, sizes


class Holding:
    """The values of a model whose params have the `fixed` entries."""

    def __init__(self, model: AbstractModel, schema: Schema, fixed: Params) -> None:
        self.model = model
        self.schema = schema
        self.fixed = fixed
        self.declared, _ = declared_of(model, schema)
        self.neutral = jax.device_get(model.neutral(schema))
        self.example = functools.cache(self._example)

    def blocks(self, energy: Energy, find: Callable[[Values], Values] = dict) -> dict[str, AbstractGlobal]:
        """Blocks that keep the entries, where the energy needs them. `find` picks its values from the model's."""
        unheld = find(self.model.from_params(self._random_params(0), self.schema))
        return {
            name: restricted(block, functools.partial(self._examples, find, name))
            for name, block in energy.globals.items()
            if not jax.tree.all(jax.tree.map(np.array_equal, unheld[name], find(self.example(0))[name]))
        }

    def restrict(self, energy: Energy) -> Energy:
        """The model's energy, with such blocks in place of its own."""
        energy = with_blocks(energy, self.blocks(energy))
        self.check(functools.partial(nearest_values, energy))
        return energy

    def weights(self) -> HeldWeights:
        """The single numbers among the values that the entries decide."""
        unheld = [self.model.from_params(self._random_params(seed), self.schema) for seed in range(2)]

        def held(first: np.ndarray, second: np.ndarray, *unheld: np.ndarray) -> np.ndarray:
            return np.asarray((first == second) & ((first != unheld[0]) | (second != unheld[1])))

        return HeldWeights(jax.tree.map(held, self.example(0), self.example(1), *unheld), self.example(0))

    def check(self, nearest: Callable[[Values], Values]) -> None:
        """Refuses entries that `nearest`, which moves values to allowed ones, does not bring about."""
        unheld = self.model.from_params(self._random_params(2), self.schema)
        found = self.model.to_params(jax.device_get(nearest(unheld)), self.schema)
        before, after = self._random_params(0), self._random_params(1)
        for name, given in self.fixed.items():
            size = np.abs(given) + np.abs(after[name] - before[name]).max() / _SHAKE
            miss = found[name] - given
            if self.declared[name].domain == "angle":
                miss = np.angle(np.exp(1j * miss))
            if np.any(~np.isnan(given) & ~(np.abs(miss) <= _TOLERANCE * size)):
                raise ModelError(
                    f"This {type(self.model).__name__} cannot hold {name!r} as it is given. Entries that the model "
                    "ties or shares must agree, and those that it derives from others must be held whole."
                )

    def _examples(self, find: Callable[[Values], Values], name: str, count: int) -> PyTree:
        values = [find(self.example(seed))[name] for seed in range(count)]
        stacked = jax.tree.map(lambda *leaves: np.array(leaves, float), *values)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(stacked)):
            raise ModelError(f"The block {name!r} cannot be held at the edge of its domain, such as at zero.")
        return stacked

    def _example(self, seed: int) -> Values:
        return self.model.from_params(
            overlaid(self.declared, self._random_params(seed), self.fixed), self.schema
        )

    def _random_params(self, seed: int) -> Params:
        params = dict(self.model.to_params(_shaken(self.neutral, seed), self.schema))
        for name, array in params.items():
            if self.declared[name].domain == "simplex":
                params[name] = array / array.sum(-1, keepdims=True)
        return params


def _shaken(values: PyTree, seed: int) -> PyTree:
    rng = np.random.default_rng(seed)

    def shake(leaf: np.ndarray) -> np.ndarray:
        size = np.abs(leaf).max(initial=0) or 1
        return leaf + (_SHAKE * size * rng.random(np.shape(leaf))).astype(np.result_type(leaf))

    return jax.tree.map(shake, values)


def params_of_blocks(model: AbstractModel, schema: Schema) -> dict[str, list[str]]:
    """For each global block, the names of the params that change with it."""
    neutral = jax.device_get(model.neutral(schema))
    before = model.to_params(neutral, schema)
    names = {}
    for block, value in neutral.items():
        after = model.to_params({**neutral, block: _shaken(value, 0)}, schema)
        names[block] = [name for name in before if not np.array_equal(before[name], after[name])]
    return names


def params_of(model: AbstractModel, values: Values, schema: Schema) -> Params:
    """The params of fitted values, as NumPy arrays that are all finite."""
    params = model.to_params(jax.device_get(values), schema)
    for name, array in params.items():
        if not np.isfinite(array).all():
            cure = "Pass the data as float64, or use a smaller model."
            raise FitError(f"The fitted {name!r} is not finite. {cure}")
    return {name: np.array(array) for name, array in params.items()}


def optimized_with_zeros(
    model: Any, schema: Schema, init: Values, fixed: Params
) -> dict[str, AbstractGlobal]:
    """Blocks that keep the zero probabilities of `init` where no family does, because they are optimised."""
    energy = model.energy(schema)
    if not energy.optimized:
        return {}
    declared = model.known_parameters()
    zeros = zeros_of(declared, model.to_params(jax.device_get(init), schema))
    blocks = Holding(model, schema, combined(declared, zeros, fixed)).blocks(energy) if zeros else {}
    return {name: block for name, block in blocks.items() if name in energy.optimized}


def best_start(energy: Energy, data: Dataset, candidates: Iterable[Values]) -> Values:
    """The values that lead highest, after they have been moved onto the constraints and had a few sweeps of EM."""
    sweeps = _TRIAL_SWEEPS if data.num_frames > SAMPLE_FRAMES else 4 * _TRIAL_SWEEPS
    starts = (State(points(energy, nearest_values(energy, values))) for values in candidates)
    results = [converge_em(energy, start, data, sweeps) for start in starts]
    return estimates(energy, max(results, key=lambda result: result.objective).state.beliefs)


def as_given(params: Params, fixed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The params, or draws of them, with the held entries free of the rounding that two changes of units leave."""
    exact = {name: np.where(np.isnan(given), params[name], given) for name, given in fixed.items()}
    return {**params, **exact}
