"""Temporal sigmoid belief networks (Gan, Li, Henao, Carlson and Carin 2015)."""
