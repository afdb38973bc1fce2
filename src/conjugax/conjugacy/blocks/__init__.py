"""Blocks: which family a variable's terms call for, and those terms in its statistics."""
