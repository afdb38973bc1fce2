"""Term graphs: tracing a function into one, and matching and rewriting its terms."""
