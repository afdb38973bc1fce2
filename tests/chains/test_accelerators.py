"""What an accelerator would run, on the CPU. The chains' own tests hold each form to enumeration too."""

import itertools

import jax
import numpy as np
import pytest

import conjugax as cx
from conjugax.chains import BandedGaussianChain, DiscreteChain, native
from conjugax.chains.recursion import FORMS, Recursion, choose_form
from conjugax.data.prepare import for_training
from conjugax.fitting.plan import double_precision
from conjugax.inference.conjugate.sweep import State, sweep
from tests.chains.discrete_oracles import forward_backward, score
from tests.chains.gaussian_oracles import assert_all_close, dense_moments, stiff_random_walk
from tests.compiling import quick_jit


@pytest.fixture
def accelerator(monkeypatch):
    """Chains choose as they would on one. Use shapes of their own, since compiled programs keep the choice."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(native, "backends", lambda: ["cpu", "cuda"])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_composes_steps_in_their_order(form):
    def multiply(a, b):
        return a @ b % 1009

    def step(carry, x):
        return multiply(carry, x), multiply(carry, x)

    recursion, first = Recursion(step, lambda x: x, multiply, multiply), np.int32([1, 2])
    factors = np.random.default_rng(0).integers(1009, size=(10, 2, 2), dtype="int32")
    cases = [(2, 1), (9, 1), (10, -1)]  # one piece, three whole ones, and a short last one
    found = quick_jit(lambda x: [recursion.run(form, first, x[:n], order < 0)[1] for n, order in cases])(
        factors
    )
    for (count, order), outputs in zip(cases, found, strict=True):
        expected = list(itertools.accumulate(factors[:count][::order], multiply, initial=first))
        np.testing.assert_array_equal(outputs, expected[1:][::order])


def test_the_form_follows_the_device_and_the_size(monkeypatch):
    sizes = {
        (8, 4): "scan",
        (1000, 4): "parallel",
        (10**7, 4): "pieces",
        (10**5, 100): "pieces",
        (300, 100): "scan",
    }
    assert {choose_form("auto", *size) for size in sizes} == {"scan"}
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert {size: choose_form("auto", *size) for size in sizes} == sizes


def test_pieces_keep_float32_accuracy_under_sharp_evidence_and_rare_switches(accelerator, monkeypatch):
    monkeypatch.setenv("CONJUGAX_NATIVE", "0")
    rng, frames, states = np.random.default_rng(0), 700, 17
    assert choose_form("auto", frames - 1, states) == "pieces"
    transition = np.where(np.eye(states), 0, -rng.uniform(3, 150, (states, states)))
    arrays = rng.normal(size=states), transition, 30 * rng.normal(size=(frames, states)) - 500
    arrays = [x.astype("float32") for x in arrays]
    moments, mode = quick_jit(lambda chain: (chain.moments(), chain.mode()))(DiscreteChain(*arrays))
    arrays = [x.astype(float) for x in arrays]
    total, _, marginals, pairs, best = forward_backward(*arrays)
    assert_all_close(moments[:2], (marginals, pairs.sum(0)), 1e-4)
    np.testing.assert_allclose([moments.log_normalizer, score(*arrays, mode)], [total, best], rtol=1e-6)


def test_a_stiff_float32_chain_is_eliminated_in_float64(accelerator, monkeypatch, x64):
    monkeypatch.setenv("CONJUGAX_NATIVE", "0")
    bands, linear = stiff_random_walk(65)
    assert choose_form("auto", 65, 1) == "parallel"
    moments = quick_jit(BandedGaussianChain.moments)(BandedGaussianChain(bands, linear))
    assert moments.mean.dtype == np.float32
    assert_all_close(moments, dense_moments(bands.astype(float), linear.astype(float)), 1e-5)


@pytest.mark.parametrize("model", [cx.ARHMM(17), cx.LDS(17)], ids=["ARHMM", "LDS"])
def test_an_iteration_stays_on_the_device_with_full_precision_products(model, accelerator):
    with double_precision():
        data = for_training(model.needs, np.random.default_rng(0).normal(size=(40, 18)).astype("float32"), {})
        energy = model.energy(data.schema)

        def iteration(batches):  # Tracing it fails if Python reads any value.
            return sweep(energy, State(energy.points(energy.start())), batches, "maximize")

        program = jax.jit(iteration).trace(list(data)).lower(lowering_platforms=("tpu",)).as_text()
    assert "conjugax_" not in program and "callback" not in program and "stablehlo.send" not in program
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
