"""Short names for transitions and emissions at their defaults."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from conjugax.models.switching import emissions, transitions
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.runtime.settings import check_choice

_Part = TypeVar("_Part")

TRANSITIONS: Mapping[str, Callable[[], AbstractTransition]] = {
    "plain": transitions.Plain,
    "sticky": transitions.Sticky,
    "sticky-hdp": transitions.StickyHDP,
    "input-driven": transitions.InputDriven,
}
EMISSIONS: Mapping[str, Callable[[], AbstractEmission]] = {
    "gaussian": emissions.Gaussian,
    "diagonal": lambda: emissions.Gaussian("diagonal"),
    "student-t": emissions.StudentT,
    "autoregressive": emissions.Autoregressive,
    "linear": emissions.LinearRegression,
    "bernoulli": emissions.Bernoulli,
    "categorical": emissions.Categorical,
    "multinomial": emissions.Multinomial,
    "poisson": emissions.Poisson,
    "logistic": emissions.LogisticRegression,
    "categorical-regression": emissions.CategoricalRegression,
    "poisson-regression": emissions.PoissonRegression,
}


def as_transition(transition: AbstractTransition | str) -> AbstractTransition:
    return (
        transition
        if isinstance(transition, AbstractTransition)
        else _named("transition", transition, TRANSITIONS)
    )


def as_emission(emission: AbstractEmission | str) -> AbstractEmission:
    return emission if isinstance(emission, AbstractEmission) else _named("emission", emission, EMISSIONS)


def _named(kind: str, name: str, makers: Mapping[str, Callable[[], _Part]]) -> _Part:
    check_choice(f"{kind}, unless it is an instance from conjugax.{kind}s,", name, makers)
    return makers[name]()
