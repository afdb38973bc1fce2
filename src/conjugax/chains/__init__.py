"""Chains as exponential families: exact inference over a whole sequence."""

from conjugax.chains.discrete import DiscreteChain
from conjugax.chains.gaussian import BandedGaussianChain, GaussianChain
from conjugax.chains.semi_markov import SemiMarkovChain

__all__ = ["BandedGaussianChain", "DiscreteChain", "GaussianChain", "SemiMarkovChain"]
