"""Factor models: factor analysis, probabilistic PCA and CCA."""
