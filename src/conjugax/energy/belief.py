"""What is known about one block."""

from collections.abc import Mapping

import equinox as eqx
from jaxtyping import PyTree


class Belief(eqx.Module):
    """A distribution over a block's variables, or a point.

    Attributes:
        statistics: E[t(x)], or t(x) at a point. Factors need nothing else.
        value: x itself, at a point. A factor may use it as a short cut.
        natural: the parameters of the distribution, or of the one that the point was taken from.
        bound: the block's own term in the objective: E[log prior − log q], or the log prior at a point.
        log_normalizer: for a local block, the log of its integral against the message that it received.
    """

    statistics: PyTree
    value: PyTree = None
    natural: PyTree = None
    bound: PyTree = None
    log_normalizer: PyTree = None


Beliefs = Mapping[str, Belief]
