"""Markov chains on K states."""

from conjugax.chains.discrete.chain import DiscreteChain
from conjugax.chains.discrete.results import DiscreteFilter, DiscreteMoments

__all__ = ["DiscreteChain", "DiscreteFilter", "DiscreteMoments"]
