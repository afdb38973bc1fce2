"""Training a structured VAE: its bound, and natural gradients."""
