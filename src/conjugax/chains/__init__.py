"""Chains as exponential families: exact inference over a whole sequence."""

from conjugax.chains.discrete import DiscreteChain

__all__ = ["DiscreteChain"]
