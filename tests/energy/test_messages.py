"""A hand-written message must equal the gradient of its factor."""

import equinox as eqx
import jax
import numpy as np
import pytest

import conjugax as cx
from conjugax.data.prepare import for_training
from conjugax.energy.belief import Belief, filled
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.terms import AbstractFactor

MODELS = {
    "diagonal": cx.HMM(2, emission="diagonal"),
    "student-t": cx.HMM(2, emission="student-t"),
    "linear": cx.HMM(2, emission="linear"),
    "multinomial": cx.HMM(2, emission="multinomial"),
    "autoregressive": cx.ARHMM(4, lags=2, dof=5.0),
}


@eqx.filter_jit
def compare(energy, batch):
    """Each override beside the gradient, at distributions one step from the start."""
    inferred = energy.infer(energy.points(energy.start()), batch, sweeps=1, key=jax.random.key(0))
    beliefs = dict(inferred.beliefs)
    for name, block in energy.globals.items():
        if isinstance(block, Global):
            beliefs[name] = block.expect(energy.message(name, inferred.beliefs, batch), beliefs[name])
    beliefs |= {name: Belief(t) for name, t in energy.infer(beliefs, batch, sweeps=1).statistics.items()}

    pairs = []
    for factor in energy.factors:
        for name in factor.blocks:
            seen = batch.unweighted() if name in energy.locals else batch
            ours = filled(factor.message(name, beliefs, seen), beliefs[name].statistics)
            pairs.append((name, ours, AbstractFactor.message(factor, name, beliefs, seen)))
    return pairs


@pytest.mark.parametrize("kind", MODELS)
def test_overrides_equal_autodiff(kind, x64):
    rng, model = np.random.default_rng(0), MODELS[kind]
    data = [rng.poisson(4, (length, 3)).astype(float) for length in (16, 9)]
    data[0][[2, 5, 5], [0, 1, 2]] = data[1][4] = np.nan
    inputs = [rng.normal(size=(len(y), 2)) for y in data] if kind == "linear" else None
    dataset = for_training(model.needs, data, {"weights": [1.0, 2.5], "inputs": inputs})
    (batch,) = dataset
    for name, ours, gradient in compare(model.energy(dataset.schema), batch):
        if name == "states":  # the chain ignores its padding
            ours = ours._replace(states=ours.states * batch.mask[..., None])
        for index, (own, expected) in enumerate(zip(ours, gradient, strict=True)):
            if name == "emission" and kind != "multinomial" and index in (0, 2):  # symmetric statistics
                expected = (expected + expected.mT) / 2
            np.testing.assert_allclose(own, expected, rtol=1e-7, atol=1e-8, err_msg=f"{name}[{index}]")
