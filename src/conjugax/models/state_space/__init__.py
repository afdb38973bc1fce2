"""Linear dynamical systems, plain and switching."""
