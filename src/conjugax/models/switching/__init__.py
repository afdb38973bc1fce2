"""Models in which a discrete state picks how each frame is emitted: HMMs, their relatives, and mixtures."""
