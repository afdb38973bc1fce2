import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

from conjugax.errors import ModelError
from conjugax.nets import MLP, ConvNet
from conjugax.nets.network import as_network
from conjugax.registry import describe, rebuild

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def build(network, *shapes, **options):
    return jax.jit(lambda: network.build(KEY, *shapes, **options))()


def test_an_mlp_is_its_layers():
    weights, x = build(MLP(5, "tanh"), (2, 3), (4,)), RNG.normal(size=(2, 7, 6)).astype(np.float32)
    first, last = jax.device_get(weights.layers)
    expected = np.tanh(x @ first.weight + first.bias) @ last.weight + last.bias
    np.testing.assert_allclose(weights(x), expected, atol=1e-5)


def test_a_convolutional_encoder_matches_scipy():
    weights, image = build(ConvNet(1, (), "relu"), (6, 8), (3,)), RNG.normal(size=(6, 8))
    (convolution,), (last,) = jax.device_get((weights.convolutions, weights.dense.layers))
    features = scipy.signal.correlate(np.pad(image, 1), convolution.weight[..., 0, 0], "valid")[::2, ::2]
    expected = np.maximum(features, 0).ravel() @ last.weight
    np.testing.assert_allclose(weights(jnp.ravel(image)), expected, atol=1e-5)


def test_a_convolutional_decoder_writes_each_pixel_from_its_neighbourhood():
    weights = build(ConvNet(1, (), "tanh"), (20,), (9, 7, 2))
    weights = eqx.tree_at(lambda w: w.dense.layers[0].weight, weights, jnp.eye(20))
    changed = np.asarray(weights(jnp.eye(20)[0])).reshape(9, 7, 2) != 0
    assert changed[:4, :4].all() and changed.sum() == 32


def test_a_gain_of_zero_silences_a_network():
    for network, inputs, outputs in (MLP(), (3,), (2,)), (ConvNet((2, 2), 4), (3,), (5, 5)):
        assert not build(network, inputs, outputs, gain=0.0)(jnp.ones(3)).any()


def test_descriptions_go_through_json():
    for network in MLP([3, 4], "relu"), ConvNet(8, ()):
        assert rebuild(describe(network)) == network


class Picking(eqx.Module):
    mlp: eqx.nn.MLP
    rows: jax.Array

    def __call__(self, image):
        return self.mlp(image[self.rows].ravel())


def test_any_module_becomes_floating_point_arrays_alone():
    module, x = Picking(eqx.nn.MLP(4, 3, 5, 1, key=KEY), jnp.array([0, 2])), jnp.arange(12.0).reshape(2, 6)
    weights, again = (as_network("encoder", module).build(KEY, (3, 2), (3,)) for _ in range(2))
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(weights))
    assert jax.tree.structure(weights) == jax.tree.structure(again)
    np.testing.assert_allclose(jax.jit(lambda w: w(x))(weights)[1], module(x[1].reshape(3, 2)), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MLP((3, 0)), "Each size in hidden"),
        (lambda: MLP("64"), "not the text"),
        (lambda: MLP(3, "step"), "activation must be"),
        (lambda: ConvNet(()), "at least one"),
        (lambda: ConvNet().build(KEY, (9,), (2,)), "between images and vectors"),
        (lambda: as_network("decoder", np.tanh), "decoder must be"),
        (lambda: as_network("net", eqx.nn.Linear(2, 3, key=KEY)).build(KEY, (2,), (4,)), "returns 3 numbers"),
        (lambda: as_network("net", eqx.nn.Linear(2, 3, key=KEY)).build(KEY, (5,), (3,)), r"shape \(5,\)"),
        (lambda: as_network("net", eqx.nn.Dropout()).build(KEY, (5,), (5,)), "no key or state"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ModelError, match=message):
        make()
