"""The conjugate emissions' priors, to which a user may add imaginary frames."""

from typing import Any

import equinox as eqx
import numpy as np

from conjugax.data.schema import Schema
from conjugax.errors import ModelError
from conjugax.models.parameters import Params, check_domain
from conjugax.models.priors import Counts, as_counts, check_counts, counts_array
from conjugax.models.switching.components import AbstractEmission
from conjugax.runtime.settings import check_choice


def _as_pairs(prior: Any) -> tuple[tuple[str, Counts], ...]:
    """A dict in a form that a model can compare and its file can hold."""
    try:
        return tuple(sorted((name, as_counts(np.array(given, float))) for name, given in dict(prior).items()))
    except (TypeError, ValueError):
        raise ModelError(
            f"prior must be a dict of params, each an array of numbers; got {prior!r}."
        ) from None


class AbstractInformed(AbstractEmission):
    """An emission whose weak prior gains `prior_frames` in each state, as if drawn with the params in `prior`."""

    prior: tuple[tuple[str, Counts], ...] = eqx.field(default=(), kw_only=True, converter=_as_pairs)
    prior_frames: Counts = eqx.field(default=1.0, kw_only=True, converter=as_counts)

    def __check_init__(self) -> None:
        check_counts("prior_frames", self.prior_frames, or_zero=True)
        for name, _ in self.prior:
            check_choice("Each name in prior", name, self.learned)
        if not self.prior and self.prior_frames != 1:
            raise ModelError("prior_frames says what `prior` is worth; give that too.")

    @property
    def learned(self) -> list[str]:
        """The params that may have a prior."""
        return list(self.parameters())[:1]

    def leanings(self, num_states: int) -> Params:
        declared = self.parameters()
        return {
            name: np.array(given, float)
            for name, given in self.prior
            if np.ndim(given) == len(declared[name].axes) and len(given) == num_states  # type: ignore[arg-type]
        }

    def imagined(self, num_states: int, schema: Schema) -> tuple[Params, np.ndarray]:
        """The params of the imaginary frames, and how many each state has."""
        sizes = {"states": num_states, **schema.sizes, **self.sizes()}
        params = {}
        for name, given in self.prior:
            parameter = self.parameters()[name]
            params[name] = counts_array(
                f"The prior's {name!r}", given, *map(sizes.__getitem__, parameter.axes)
            )
            check_domain(name, parameter, params[name])
        return params, counts_array("prior_frames", self.prior_frames, num_states)
