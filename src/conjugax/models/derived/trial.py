"""Trials of a frame's density on made-up frames, which find what the factors do not declare.

They find how far back the factors read, the family of each column, and the distribution of any scales. Nothing is
taken on trust: a column must have a family's form, and the whole density must then integrate to one.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from conjugax.data.schema import Needs, Schema
from conjugax.families import AbstractFamily
from conjugax.models.derived.columns import GRID, Form, forms_of, observations_of
from conjugax.models.derived.density import FrameDensity, Window
from conjugax.models.derived.observations import Observations
from conjugax.models.derived.variables import Latents, UnderivableError
from conjugax.runtime.compiling import jit

_MOST_LAGS = 16
_LONG = _MOST_LAGS + 3
_CASES = 6
_MOST_READINGS = 6  # of columns that have the form of several families
_ROUNDING = 1e-9
_SLACK = 1e-3  # in a log integral; typed probabilities may sum to one only roughly


class Memory(NamedTuple):
    """What a frame's density takes from the past.

    Attributes:
        width: of a window that holds it all.
        autoregressive: whether that includes earlier frames' values.
    """

    width: int
    autoregressive: bool


class Laws(NamedTuple):
    """The distributions that a frame is drawn from.

    Attributes:
        observations: the columns' families.
        scales: the distribution of each scale.
        opens: whether the first frame's latents have a distribution.
        normalized: whether the factors keep every constant.
    """

    observations: Observations
    scales: dict[str, AbstractFamily]
    opens: bool
    normalized: bool


class Trial:
    """Made-up latents and frames for one density. `whole` says which columns take whole numbers only."""

    def __init__(self, density: FrameDensity, needs: Needs, schema: Schema) -> None:
        self.density = density
        self.needs = needs
        self.schema = schema
        self.rng = np.random.default_rng(0)
        self.whole = np.isin(needs.support, ("binary", "count", "category"))

    def memory(self) -> Memory:
        """Cuts the past shorter and shorter, until the density changes."""
        whole, changed, *cut = self._shortened()
        if not np.isfinite(whole).all():
            self.whole = self._refusing_fractions()
            whole, changed, *cut = self._shortened()
        if not np.isfinite(whole).all():
            raise UnderivableError(
                "its factors are not finite on the frames with which they are tried. Let `needs` give the support "
                "of each column"
            )
        if not _same(whole, cut[-1]):
            raise UnderivableError("a frame depends on latent variables more than one frame back")
        lags = 1 + max((index + 1 for index, terms in enumerate(cut) if not _same(terms, whole)), default=0)
        if lags > _MOST_LAGS:
            raise UnderivableError(
                f"a frame's term depends on its position, on later frames, or on frames over {_MOST_LAGS} back"
            )
        return Memory(lags + 1, not _same(changed, whole))

    def laws(self, memory: Memory) -> Laws:
        """Those of the first reading of the columns under which the density integrates to one."""
        forms, unscored = self._forms(memory.width)
        for reading in itertools.islice(_readings(forms), _MOST_READINGS):
            laws = self._laws(observations_of(reading, unscored), memory.width)
            if laws is not None and (laws.normalized or all(len(own) == 1 for own in forms)):
                return laws
        names = " and ".join(dict.fromkeys(own[0].name for own in forms))
        raise UnderivableError(
            f"its columns have the form of {names} variables, but the factors of a frame are not a distribution "
            "over the frame and its latent variables. Each must keep its normalising constant, and if the "
            "columns are of several kinds, `needs` should give the support of each"
        )

    def _shortened(self) -> np.ndarray:
        """The density after a long past; after other frames; and after ever more of that past, with one latent."""
        paths = self._latents(_CASES, _LONG)
        frames = self._frames(_CASES, _LONG)
        other_past = self._frames(_CASES, _LONG)["values"]
        other_past[:, -1] = frames["values"][:, -1]
        kept = jax.tree.map(lambda part: part[:, np.maximum(np.arange(_LONG), _LONG - 2)], paths)
        cases = [(paths, frames, _LONG - 1), (kept, frames | {"values": other_past}, _LONG - 1)]
        cases += [(kept, frames, position) for position in range(1, _LONG)]
        return np.asarray(
            _path_densities(self.density, *jax.tree.map(lambda *parts: np.stack(parts), *cases))
        )

    def _refusing_fractions(self) -> np.ndarray:
        """The columns in which a half has no density, among frames of ones."""
        frames = self._frames(_LONG)
        frames["values"][:] = 1
        along = np.asarray(_along_columns(self.density, self._latents(_CASES), frames))
        return ~np.isfinite(along[:, :, GRID == 0.5]).all((0, 2, 3))

    def _forms(self, width: int) -> tuple[list[list[Form]], int]:
        """The forms that each column has, and how many frames open a sequence unscored."""
        features = self.schema.features
        frames = self._frames(width)
        latents = self._latents(_CASES)
        along = np.asarray(_along_columns(self.density, latents, frames))
        supports = np.broadcast_to(self.needs.support, features)
        forms = [
            forms_of(along[:, column], supports[column], self.schema.categories) for column in range(features)
        ]
        if [] in forms:
            raise UnderivableError(
                f"given the latent variables, column {forms.index([])} is not a Gaussian, gamma, inverse gamma, beta, "
                "von Mises, Poisson, Bernoulli or categorical variable"
            )

        tried = np.array([own[0].points[:2] for own in forms]).T
        pairs = latents, self._latents(_CASES)
        terms = np.asarray(_at_frames(self.density, pairs, latents, frames, tried))
        with np.errstate(invalid="ignore"):
            rises = np.nan_to_num(terms[..., 1, :] - terms[..., 0, :]).sum(-1)
        if not np.allclose(rises[0], rises[1], _SLACK, _SLACK):
            raise UnderivableError("a frame's values depend on the latent variables of the frame before")
        return forms, int(np.argmax(rises[0].any(0)))

    def _laws(self, observations: Observations, width: int) -> Laws | None:
        """None unless the integral is the same after any past, and has a family's form in each scale."""
        blocks = self.density.variables.scales
        flat, unravel = ravel_pytree({name: block.prior.natural for name, block in blocks.items()})
        count = 2 * _CASES + 2 * len(flat)
        current = self._latents(count)
        window = jax.device_put((self._frames(count, width), np.where(np.arange(count), width - 1, 0)))
        found = _integrals(self.density, observations, self._latents(count), current, Window(*window))
        log_masses, errors, statistics = map(np.asarray, found)
        opens = bool(np.isfinite(log_masses[0]))
        if not np.isfinite(log_masses[1:]).all() or not np.all(errors[1:] < _SLACK):
            return None
        design = np.column_stack([statistics, np.ones(count)])[1:]
        solution = np.linalg.lstsq(design, log_masses[1:])[0]
        natural = unravel(jnp.asarray(solution[:-1]))
        scales = {name: block.prior.with_natural(natural[name]) for name, block in blocks.items()}
        excess = solution[-1] + sum(float(scale.log_normalizer().sum()) for scale in scales.values())
        if np.abs(design @ solution - log_masses[1:]).max() > _SLACK or not np.isfinite(excess):
            return None
        return Laws(observations, scales, opens, bool(abs(excess) < _SLACK))

    def _latents(self, *shape: int) -> Latents:
        variables = self.density.variables
        states = self.rng.permutation(np.resize(self.rng.permutation(variables.num_states), shape).ravel())
        priors = {name: block.prior for name, block in variables.scales.items()}
        draws = (
            _draws(priors, int(np.prod(shape)), jax.random.key(self.rng.integers(2**31))) if priors else {}
        )
        scales = {name: np.reshape(draw, shape + draw.shape[1:]) for name, draw in draws.items()}
        return Latents._make([states.reshape(shape), self.rng.normal(size=(*shape, variables.size)), scales])

    def _frames(self, *shape: int) -> dict[str, np.ndarray]:
        """Values that every family's density accepts."""
        cells = *shape, self.schema.features
        values = np.where(self.whole, self.rng.integers(2, size=cells), self.rng.uniform(0.1, 0.9, cells))
        frames = {"values": values, "observed": np.ones(cells, bool)}
        if self.schema.inputs:
            frames["inputs"] = self.rng.uniform(0.1, 1.9, (*shape, self.schema.inputs))
        if "noise" in self.needs.requires:
            frames["noise"] = np.ones(cells)
        return frames


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, _ROUNDING, 1e-7)


def _readings(forms: list[list[Form]]) -> Iterator[tuple[Form, ...]]:
    """A form for each column: first with like columns read alike, and then in every other way."""
    alike = [tuple(own[min(rank, len(own) - 1)] for own in forms) for rank in range(max(map(len, forms)))]
    yield from alike
    yield from (reading for reading in itertools.product(*forms) if reading not in alike)


@jit
def _draws(priors: Mapping[str, AbstractFamily], count: int, key: Array) -> dict[str, Array]:
    return {
        name: prior.sample(jax.random.fold_in(key, index), (count,))
        for index, (name, prior) in enumerate(priors.items())
    }


@jit
def _path_densities(density: FrameDensity, paths: Latents, frames: dict, positions: Array) -> Array:
    def one(path: Latents, frames: dict, position: Array) -> Array:
        return density.of_path(path, Window(frames, position))

    return jax.lax.map(lambda case: jax.vmap(one, (0, 0, None))(*case), (paths, frames, positions))


@jit
def _along_columns(
    density: FrameDensity, latents: Latents, frames: dict
) -> Float[Array, "cases D grid factors"]:
    """The density as each column in turn runs over the grid."""
    window = Window(frames, jnp.asarray(len(frames["values"]) - 1))
    frame = frames["values"][-1]

    def one(latents: Latents, column: Array) -> Array:
        return jax.vmap(lambda point: density(latents, latents, window.showing(frame.at[column].set(point))))(
            GRID
        )

    along = jax.lax.map(lambda column: jax.vmap(one, (0, None))(latents, column), jnp.arange(len(frame)))
    return along.swapaxes(0, 1)


@jit
def _at_frames(
    density: FrameDensity, pasts: tuple[Latents, ...], current: Latents, frames: dict, tried: Array
) -> Float[Array, "pasts cases positions tried factors"]:
    def one(previous: Latents, current: Latents, position: Array, frame: Array) -> Array:
        return density(previous, current, Window(frames, position).showing(frame))

    over_frames = jax.vmap(one, (None, None, None, 0))
    over_cases = jax.vmap(jax.vmap(over_frames, (None, None, 0, None)), (0, 0, None, None))
    previous = jax.tree.map(lambda *parts: jnp.stack(parts), *pasts)
    return jax.vmap(over_cases, (0, None, None, None))(
        previous, current, jnp.arange(len(frames["values"])), tried
    )


@jit
def _integrals(
    density: FrameDensity, observations: Observations, previous: Latents, current: Latents, window: Window
) -> tuple[Array, Array, Array]:
    """For each case: the log integral over all but the scales, the columns' dependence, and t(scales)."""
    variables = density.variables

    def one(previous: Latents, current: Latents, window: Window) -> tuple[Array, Array, Array]:
        def log_mass(state: Array) -> Array:
            transition = observations.transition(density, previous, current._replace(state=state), window)
            return transition.given(previous.vector).moments()[0]

        statistics = {
            name: block.prior.statistics(current.scales[name]) for name, block in variables.scales.items()
        }
        total = jax.nn.logsumexp(jax.vmap(log_mass)(jnp.arange(variables.num_states)))
        return total, observations.dependence(density, current, window), ravel_pytree(statistics)[0]

    return jax.vmap(one)(previous, current, window)
