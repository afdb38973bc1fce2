"""Temporal sigmoid belief networks (Gan, Li, Henao, Carlson and Carin, 2015)."""

from conjugax.models.sbn.model import HMSBN, TSBN

__all__ = ["HMSBN", "TSBN"]
