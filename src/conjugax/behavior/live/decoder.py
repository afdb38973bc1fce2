"""The likeliest states of a few seconds of features, found in a small fraction of a frame."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.behavior.kinds.base import Decoded
from conjugax.behavior.syllable_model import SyllableModel
from conjugax.data.batch import Batch, Gaps
from conjugax.fitting.plan import double_precision
from conjugax.inference.conjugate.sweep import points
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.runtime.inline import compile_inline


@double_precision()
def compile_decoder(model: SyllableModel, most: int) -> Callable[[np.ndarray], Decoded]:
    """The kind's `decode` of one sequence of up to `most` steps, without the checks and batching of `Fitted.states`."""
    hmm = model.fitted.model
    assert isinstance(hmm, AbstractEnergyModel)
    width = model.fitted.schema.features
    has_gaps = model.projection is not None and model.projection.norms is not None
    schema = dataclasses.replace(model.fitted.schema, gaps=has_gaps)
    energy = hmm.energy(schema)

    def states(steps: jax.Array, length: jax.Array) -> jax.Array:
        observed = ~jnp.isnan(steps)
        batch = Batch(
            jnp.where(observed, (steps - schema.scaling.center) / schema.scaling.scale, 0)[None],
            observed[None],
            lengths=length[None],
            weights=jnp.ones((1, most)),
            gaps=Gaps(most, most, width - 1) if has_gaps else Gaps(),
        )
        return hmm.states(energy.infer(beliefs, batch.unweighted()))[0]

    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        beliefs = points(energy, jax.device_put(jax.device_get(model.fitted.values)))
        compiled = compile_inline(states, np.zeros((most, width)), np.int32(0))

    def decode(steps: np.ndarray) -> Decoded:
        padded = np.full((most, width), np.nan)
        padded[: len(steps)] = steps
        with jax.enable_x64(True):
            path = compiled(padded, np.int32(len(steps)))
        return Decoded(np.asarray(path)[: len(steps)], steps)

    decode(np.zeros((most, width)))  # The first call sets up JAX's dispatch.
    return decode
