"""A trial of the frames' terms on random sequences.

A known array may be any function of the data, so whether frame t depends on later frames, on the length or on t itself
is found by trying.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.conjugacy import energy
from conjugax.conjugacy.model.frames import Frames, not_by_frames
from conjugax.conjugacy.model.statement import REACH, Statement
from conjugax.conjugacy.verification import compiled, random_values
from conjugax.errors import ModelError

_SHORT = REACH + 7
_SHIFT = 5


class Verdict(NamedTuple):
    """Whether frames are independent rows, and a frame of each known array on which the log-joint is finite."""

    independent: bool
    filler: dict[str, np.ndarray]


def try_out(frames: Frames) -> Verdict:
    """Raises an error unless the prior and the first n frames' terms add up to the log-joint of n frames."""
    statement = frames.statement
    unrolled = frames.unrolled(frames.length, False)
    dtype = jnp.result_type(float)
    rng = np.random.default_rng(0)
    shared, own = (
        {variable.name: value for variable, value in random_values(list(terms.values()), rng).items()}
        for terms in (statement.globals, unrolled.trace.locals)
    )

    def parts(shared: Mapping[str, Array], timed: Mapping[str, Array]) -> tuple[Array, Array]:
        values = {**shared, **timed}
        statistics = {
            block.name: block.statistics(*(values[variable.name] for variable in block.variables))
            for block in (*frames.globals, *unrolled.blocks)
        }
        direct = sum(statement({**shared, **{name: array[:_SHORT] for name, array in timed.items()}}))
        prior = energy.total(energy.terms(frames.prior, statistics, {}, dtype), dtype)
        terms = unrolled.terms(unrolled.density, statistics, {name: values[name] for name in statement.roles})
        return terms, direct - prior

    candidates = [own | known for known in _known(statement, frames.length, rng)]
    run = compiled(parts, shared, candidates[0])
    usable = [timed for timed in candidates if np.isfinite(run(shared, timed)[1])]
    if not usable:
        raise ModelError("The log-joint is not finite on the example data. Give examples like the real ones.")

    def terms_at(timed: Mapping[str, np.ndarray], order: np.ndarray) -> np.ndarray:
        return np.asarray(run(shared, {name: array[order] for name, array in timed.items()})[0])

    independent = True
    steps = np.arange(frames.length)
    for timed in usable:
        terms, expected = map(np.asarray, run(shared, timed))
        slack = np.finfo(dtype).eps ** 0.4 * (1 + np.abs(terms[:_SHORT]).mean())
        if not abs(terms[:_SHORT].sum() - expected) <= slack * _SHORT:
            raise not_by_frames(
                "a frame's term depends on later frames or on the length, as with a mean over time"
            )
        later = terms_at(timed, np.roll(steps, -_SHIFT))[REACH + 1 : -_SHIFT]
        if not np.allclose(later, terms[REACH + 1 + _SHIFT :], 0, slack):
            raise not_by_frames(
                f"a frame's term depends on its position, or on frames over {REACH} back; pass such things as inputs"
            )
        order = rng.permutation(steps)
        independent = independent and np.allclose(terms_at(timed, order), terms[order], 0, slack)

    if not independent and not frames.has_own_prior:
        raise not_by_frames(
            "the prior cannot be told from the terms that each sequence has once, such as its first frame's "
            "normaliser. Return a pair: the log prior, and the rest"
        )
    return Verdict(independent, {name: usable[0][name][0] for name in statement.roles})


def _known(statement: Statement, length: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Frames drawn from the examples, and then, since those may be all zeros, values that most densities accept."""
    for invented in (False, True):
        arrays = {}
        for name in statement.roles:
            example = np.asarray(statement.examples[name])
            dtype = statement.dtype(name)
            array = example[rng.integers(len(example), size=length)]
            if invented:
                array = (
                    rng.uniform(0.1, 0.9, array.shape)
                    if dtype.kind == "f"
                    else rng.integers(2, size=array.shape)
                )
            arrays[name] = np.nan_to_num(array).astype(dtype)
        yield arrays
