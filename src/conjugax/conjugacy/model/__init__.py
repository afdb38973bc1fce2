"""A log-joint as a model for `fit`."""
