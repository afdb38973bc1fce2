"""Moving to `conjugax.chains.gaussian.chain`."""

from conjugax.chains.gaussian.chain import BandedGaussianMoments, GaussianFilter, GaussianMoments

__all__ = ["BandedGaussianMoments", "GaussianFilter", "GaussianMoments"]
