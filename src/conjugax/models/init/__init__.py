"""Initialisation, in the parts that several models share.

Every model starts in the same way. It guesses its latent variables on a sample of the data, with the tools in
`arrays`. `guesses` turns each guess into parameters. The engine's `run_em` improves those, and the best are kept.
How a model makes its guesses is in the file `start.py` beside it.
"""
