"""Gaussian chains in information form, with one lag or several."""

from conjugax.chains.gaussian.chain import BandedGaussianChain, GaussianChain
from conjugax.chains.gaussian.results import BandedGaussianMoments, GaussianFilter, GaussianMoments

__all__ = [
    "BandedGaussianChain",
    "BandedGaussianMoments",
    "GaussianChain",
    "GaussianFilter",
    "GaussianMoments",
]
