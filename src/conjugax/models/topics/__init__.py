"""Topic models of word counts."""
