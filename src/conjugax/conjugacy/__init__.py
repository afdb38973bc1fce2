"""Inference derived from a log-joint written in plain jax.numpy. See docs/conjugacy.md."""

from conjugax.conjugacy import experimental
from conjugax.conjugacy._analysis import analyze, find_statistics
from conjugax.conjugacy._conditionals import complete_conditional, marginalize, maximize
from conjugax.conjugacy._errors import ConjugacyError
from conjugax.conjugacy._model.model import LogJointModel
from conjugax.conjugacy._programs import Program
from conjugax.conjugacy._supports import Categories

__all__ = [
    "Categories",
    "ConjugacyError",
    "LogJointModel",
    "Program",
    "analyze",
    "complete_conditional",
    "experimental",
    "find_statistics",
    "marginalize",
    "maximize",
]
