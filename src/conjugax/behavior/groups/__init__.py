"""Comparing groups of animals by their syllables. See docs/reference/compare.md."""
