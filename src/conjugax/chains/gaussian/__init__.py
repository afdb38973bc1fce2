"""Gaussian chains in information form, with one lag or several."""

from conjugax.chains.gaussian.chain import (
    BandedGaussianChain,
    BandedGaussianMoments,
    GaussianChain,
    GaussianFilter,
    GaussianMoments,
)

__all__ = [
    "BandedGaussianChain",
    "BandedGaussianMoments",
    "GaussianChain",
    "GaussianFilter",
    "GaussianMoments",
]
