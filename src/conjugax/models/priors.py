"""The priors that models build their energies from.

Each is built by one compiled program, since JAX would otherwise compile every operation in it on its own.
"""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.terms import AbstractFactor, Prior
from conjugax.families import MNIW, Dirichlet, Gamma, Gaussian, Wishart

Blocks = Mapping[str, AbstractGlobal | AbstractLocal]
Factors = Sequence[AbstractFactor | Prior]

dirichlet_prior = jax.jit(Dirichlet.from_standard)
gamma_prior = jax.jit(Gamma.from_standard)
gaussian_prior = jax.jit(Gaussian.from_standard)
mniw_prior = jax.jit(MNIW.from_standard)
wishart_prior = jax.jit(Wishart.from_standard)


def dirichlet_block(concentration: np.ndarray) -> Global:
    return Global(Dirichlet((concentration - 1,)))


def even_dirichlet_block(*shape: int, total: float = 1.0) -> Global:
    """Probabilities along the last axis, whose prior spreads `total` imaginary counts evenly over it."""
    return dirichlet_block(np.full(shape, total / shape[-1]))
