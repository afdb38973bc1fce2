"""The parts from which to build a model of your own. See docs/own-models.md.

They are documented and tested like the rest, but may still change between releases.
"""

from conjugax.data.batch import Batch
from conjugax.data.needs import Needs
from conjugax.data.schema import Schema
from conjugax.energy.belief import Belief
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors import AbstractFactor, Factor, KnownLabels, Prior
from conjugax.energy.global_blocks import Fixed, Global, Optimized
from conjugax.energy.latent_chain import LatentChain
from conjugax.energy.local_blocks import AbstractLocal, Local
from conjugax.energy.markov import InitialState, Transitions
from conjugax.energy.states import IndependentStates, MarkovStates
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.parameters import Parameter
from conjugax.registry import register

__all__ = [
    "AbstractEnergyModel",
    "AbstractFactor",
    "AbstractLocal",
    "Batch",
    "Belief",
    "Energy",
    "Factor",
    "Fixed",
    "Global",
    "IndependentStates",
    "Inferred",
    "InitialState",
    "KnownLabels",
    "LatentChain",
    "Local",
    "MarkovStates",
    "Needs",
    "Optimized",
    "Parameter",
    "Prior",
    "Schema",
    "Transitions",
    "register",
]
