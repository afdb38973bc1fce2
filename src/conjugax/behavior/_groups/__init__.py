"""Comparing groups of animals by their syllables. See docs/compare.md."""
