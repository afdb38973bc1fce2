"""The normal form: a term as a polynomial in functions of its latent variables."""
