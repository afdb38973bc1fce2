"""Log-joints from sampling programs."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from conjugax.conjugacy import Categories, Program, analyze
from conjugax.errors import DataError, ModelError
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")


def everything(draw, X):
    tau = draw.gamma("tau", 3.0, 2.0)
    w = draw.normal("w", 0.5, 2.0, shape=(2,))
    y = draw.normal("y", X @ w, tau**-0.5)
    coin = draw.bernoulli("coin", draw.beta("bias", 2.0, 5.0))
    draw.poisson("count", tau * (1 + coin))
    rows = draw.dirichlet("rows", np.array([1.0, 2, 3]), shape=(3,))
    draw.categorical("label", rows[draw.markov_chain("z", np.full(3, 1 / 3), rows, 4)])
    draw.wishart("precision", 2 * np.eye(2), 4.0)
    draw.multivariate_normal("point", y[:2], draw.inverse_wishart("noise", 2 * np.eye(2), 9.0))


def test_a_programs_log_joint_is_that_of_its_draws():
    X = np.arange(6.0).reshape(3, 2)
    program, key = Program(everything, X), jax.random.key(0)
    many = jax.device_get(quick_jit(jax.vmap(program.sample))(jax.random.split(key, 2000)))
    means = [
        many[name].mean(0).flat[0] for name in ("tau", "w", "coin", "count", "rows", "precision", "noise")
    ]
    np.testing.assert_allclose(means, [1.5, 0.5, 2 / 7, 1.5 * 9 / 7, 1 / 6, 8, 2 / 6], rtol=0.2)

    values = [many[name][0] for name in [*inspect.signature(program.log_joint).parameters][:-1]]
    tau, w, y, bias, coin, count, rows, z, label, precision, noise, point = values
    expected = [
        stats.gamma.logpdf(tau, 3, scale=0.5),
        stats.norm.logpdf(w, 0.5, 2).sum() + stats.norm.logpdf(y, X @ w, tau**-0.5).sum(),
        stats.beta.logpdf(bias, 2, 5) + stats.bernoulli.logpmf(coin, bias),
        stats.poisson.logpmf(count, tau * (1 + coin)) + stats.dirichlet.logpdf(rows.T, [1, 2, 3]).sum(),
        np.log(rows[z[:-1], z[1:]].prod() * rows[z, label].prod() / 3),
        stats.wishart.logpdf(precision, 4, 2 * np.eye(2)) + stats.invwishart.logpdf(noise, 9, 2 * np.eye(2)),
        stats.multivariate_normal.logpdf(point, y[:2], noise),
    ]
    assert quick_jit(program.log_joint)(*values, X) == pytest.approx(sum(expected))

    assert program.supports["z"] == Categories(3)
    summary = analyze(program.log_joint, program.supports, example_args=(*values, X)).summary
    families = [summary[name].family for name in ("tau", "w", "bias", "rows", "z", "precision")]
    assert families == ["Gamma", "Gaussian", "Beta", "Dirichlet", "DiscreteChain", "Wishart"]


def test_a_label_may_index_a_numpy_argument():
    program = Program(
        lambda draw, means: draw.normal("y", means[draw.bernoulli("z", 0.5)], 1), np.arange(2.0)
    )
    assert program.supports == {"z": "binary", "y": "real"}


def test_mistakes_in_a_program_are_named():
    with pytest.raises(ModelError, match="name of its own"):
        Program(lambda draw: draw.normal("x", draw.normal("x", 0, 1), 1))
    with pytest.raises(DataError, match=r"'x' with shape \(3,\)"):
        Program(lambda draw: draw.normal("x", 0, 1, shape=(3,))).log_joint(jnp.zeros(2))
