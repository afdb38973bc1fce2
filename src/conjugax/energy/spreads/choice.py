"""Which spread a block has."""

import functools
from collections.abc import Callable

from conjugax.energy.blocks.hdp import HierarchicalTransitions
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.constraints.adapters import AbstractAsRegression
from conjugax.energy.constraints.covariances import IndependentGroups
from conjugax.energy.constraints.regression import ConstrainedRegression
from conjugax.energy.constraints.restrict import family_block
from conjugax.energy.constraints.tables import HeldDirichlet
from conjugax.energy.energy import Energy
from conjugax.energy.spreads.base import AbstractSpread
from conjugax.energy.spreads.conjugate import (
    BetaSpread,
    DirichletSpread,
    GammaSpread,
    MeanSpread,
    RegressionSpread,
)
from conjugax.energy.spreads.gaussian import GaussianSpread, LaplaceSpread
from conjugax.errors import ModelError
from conjugax.families import MNIW, NIW, Beta, DiagonalGaussian, Dirichlet, Gamma, Gaussian

_OF_FAMILY: dict[type, Callable[..., AbstractSpread]] = {
    Dirichlet: DirichletSpread,
    Beta: BetaSpread,
    Gamma: GammaSpread,
    MNIW: RegressionSpread,
    NIW: MeanSpread,
    Gaussian: GaussianSpread,
    DiagonalGaussian: GaussianSpread,
}


def fitted_blocks(energy: Energy) -> tuple[str, ...]:
    """The global blocks that are not held, in the order of their updates."""
    return *(name for stage in energy.stages for name in stage), *energy.optimized


def spread_in(energy: Energy, name: str) -> AbstractSpread:
    """The spread of a global block. If it can have none, the error's text is a clause that says why."""
    if any(name in prior.blocks for prior in energy.priors):
        raise ModelError("their prior is tied to that of other params")
    return spread_of(energy.globals[name])


@functools.singledispatch
def spread_of(block: AbstractGlobal) -> AbstractSpread:
    """`spread_in`, by the kind of block. A new kind of conjugate block registers its own."""
    if block.is_optimized:
        return LaplaceSpread(block)
    if isinstance(block, HeldDirichlet | HierarchicalTransitions):
        return DirichletSpread(block)
    if not isinstance(free := family_block(block), Global):
        raise ModelError(f"a block of the kind {type(block).__name__} has no spread")
    if free.flat:
        raise ModelError("their prior is part of the model's factors")
    if type(free.prior) not in _OF_FAMILY:
        raise ModelError(f"a {type(free.prior).__name__} has no spread")
    if isinstance(block, AbstractAsRegression):
        raise ModelError(f"their {type(free.prior).__name__} is held in part")
    if isinstance(block, ConstrainedRegression) and not isinstance(block.form, IndependentGroups):
        raise ModelError("their covariance has a low rank, or is held in part")
    return _OF_FAMILY[type(free.prior)](block)
