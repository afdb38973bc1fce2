"""Evidence for and against a segmentation: checks, a second fit, and scores against people's labels."""
