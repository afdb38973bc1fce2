"""Chains on K states whose visits have explicit durations."""

from conjugax.chains.semi_markov.chain import SemiMarkovChain
from conjugax.chains.semi_markov.scan import SemiMarkovMoments

__all__ = ["SemiMarkovChain", "SemiMarkovMoments"]
