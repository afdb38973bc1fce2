"""Initialisation, in the parts that several models share.

Every model starts in the same way. It guesses its latent variables on a sample of the data, with the tools in
`arrays`. `guesses` turns each guess into parameters, and improves them by a few sweeps of EM, so that the best can be
kept. How a model makes its guesses is in the file `start.py` beside it.
"""
