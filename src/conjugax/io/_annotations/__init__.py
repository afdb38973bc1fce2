"""People's annotations of behaviour, to score syllables against."""
