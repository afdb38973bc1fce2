"""Variational autoencoders: the plain one, the structured one, the fLDS and the deep Markov model."""
