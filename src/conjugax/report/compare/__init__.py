"""The folder of a comparison, and its report."""
