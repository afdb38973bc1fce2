"""The priors that models build their energies from.

Each is built by one compiled program, since JAX would otherwise compile every operation in it on its own.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.terms import AbstractFactor, Prior
from conjugax.errors import ModelError
from conjugax.families import MNIW, Dirichlet, Gamma, Gaussian, Wishart
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import check_positive

Blocks = Mapping[str, AbstractGlobal | AbstractLocal]
Factors = Sequence[AbstractFactor | Prior]

Counts = float | tuple[Any, ...]  # imaginary ones: a number, or an array as nested tuples


def _compiled(build: Callable[..., Any]) -> Callable[..., Any]:
    """Numbers become arrays, so that other priors of the same shape share the program."""
    compiled = jit(build)

    def prior(*positional: Any, **named: Any) -> Any:
        positional, named = jax.tree.map(
            lambda leaf: leaf if eqx.is_array(leaf) else np.float64(leaf), (positional, named)
        )
        return compiled(*positional, **named)

    return prior


dirichlet_prior = _compiled(Dirichlet.from_standard)
gamma_prior = _compiled(Gamma.from_standard)
gaussian_prior = _compiled(Gaussian.from_standard)
mniw_prior = _compiled(MNIW.from_standard)
wishart_prior = _compiled(Wishart.from_standard)


def as_counts(setting: Any) -> Any:
    """An array as nested tuples, which a model can compare and its file can hold. Anything else stays as it is."""
    if hasattr(setting, "__array__"):
        setting = np.asarray(setting).tolist()
    return tuple(map(as_counts, setting)) if isinstance(setting, list | tuple) else setting


def check_counts(name: str, counts: Counts, *, or_zero: bool = False) -> None:
    if not isinstance(counts, tuple):
        check_positive(name, counts, or_zero=or_zero)
        return
    for entry in np.array(counts, object).flat:
        check_positive(f"Each entry of {name}", entry, or_zero=or_zero)


def counts_array(name: str, counts: Counts, *shape: int) -> np.ndarray:
    """The counts in this shape, from a number or from an array with its last axes."""
    if np.shape(counts) != shape[max(len(shape) - np.ndim(counts), 0) :]:
        raise ModelError(f"{name} has the shape {np.shape(counts)}, but must be a number or fit {shape}.")
    return np.broadcast_to(np.asarray(counts, float), shape)


def spread_counts(name: str, counts: Counts, *shape: int) -> np.ndarray:
    """As `counts_array`, but a number is the total of a row, and is spread evenly over it."""
    return counts_array(name, counts, *shape) / (1 if isinstance(counts, tuple) else shape[-1])


def dirichlet_block(concentration: np.ndarray) -> Global:
    return Global(Dirichlet((concentration - 1,)))


def even_dirichlet_block(*shape: int) -> Global:
    """Probabilities along the last axis, whose prior spreads one imaginary count evenly over it."""
    return dirichlet_block(np.full(shape, 1 / shape[-1]))
