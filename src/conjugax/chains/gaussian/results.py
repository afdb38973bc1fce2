"""What the queries of a Gaussian chain return."""

from typing import NamedTuple

from jaxtyping import Array, Float


class GaussianMoments(NamedTuple):
    """What one forward and one backward pass over a `GaussianChain` give."""

    mean: Float[Array, "T D"]
    covariance: Float[Array, "T D D"]
    cross_covariance: Float[Array, "T-1 D D"]
    """Cov[x[t + 1], x[t]]."""
    log_normalizer: Float[Array, ""]
    entropy: Float[Array, ""]


class BandedGaussianMoments(NamedTuple):
    """What one forward and one backward pass over a `BandedGaussianChain` give."""

    mean: Float[Array, "T D"]
    covariance: Float[Array, "T L+1 D D"]
    """`covariance[t, l]` is Cov[x[t], x[t - l]], or zero where t - l < 0."""
    log_normalizer: Float[Array, ""]
    entropy: Float[Array, ""]


class GaussianFilter(NamedTuple):
    """The forward messages, in information form and as moments. With one lag, LD is just D."""

    precision: Float[Array, "T LD LD"]
    linear: Float[Array, "T LD"]
    mean: Float[Array, "T LD"]
    """NaN at a step whose `precision` is not positive definite, as is `covariance`."""
    covariance: Float[Array, "T LD LD"]
