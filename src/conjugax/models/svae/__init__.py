"""The structured VAE, and the parts that it shares with the other variational autoencoders."""
