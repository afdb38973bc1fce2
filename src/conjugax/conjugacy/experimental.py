"""The parts with which to teach the analysis a rule or a family. See docs/reference/conjugacy.md.

They are documented and tested like the rest, but may still change between releases.
"""

from conjugax.conjugacy.blocks.elementwise import register_family, unregister_family
from conjugax.conjugacy.graph.facts import is_free, is_positive
from conjugax.conjugacy.graph.identities import distribute
from conjugax.conjugacy.graph.patterns import Choice, Not, Segment, Var, match
from conjugax.conjugacy.graph.rules import Rule, register_rule, rewrite, rule, unregister_rule

__all__ = [
    "Choice",
    "Not",
    "Rule",
    "Segment",
    "Var",
    "distribute",
    "is_free",
    "is_positive",
    "match",
    "register_family",
    "register_rule",
    "rewrite",
    "rule",
    "unregister_family",
    "unregister_rule",
]
