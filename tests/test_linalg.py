import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conjugax.families import MNIW
from conjugax.runtime.linalg import cholesky, solve_lower
from tests.compiling import quick_jit
from tests.families.cases import assert_close

pytestmark = pytest.mark.usefixtures("x64")


def test_values_and_gradients_match_jax_when_the_batch_is_split():
    rng = np.random.default_rng(0)
    root, right = rng.normal(size=(7, 30, 60)), rng.normal(size=(30, 30))  # pieces of 3, 3 and 1
    matrices = root @ root.mT

    def gradient(factorize, solve):
        def loss(matrix, right):
            factor = factorize(matrix)
            return jnp.sin(solve(factor, jnp.cos(solve(factor, right, False)), True)).sum()

        return jax.value_and_grad(loss, (0, 1))

    def plain_solve(factor, right, transpose):
        return jax.scipy.linalg.solve_triangular(factor, right, lower=True, trans=int(transpose))

    plain = gradient(jnp.linalg.cholesky, plain_solve)
    expected = quick_jit(lambda: jax.lax.map(lambda matrix: plain(matrix, right), matrices))()
    assert_close(quick_jit(jax.vmap(gradient(cholesky, solve_lower), (0, None)))(matrices, right), expected)


def test_a_gradient_of_a_gradient_through_a_scan():
    def total(scale):
        def step(matrix, _):
            root = solve_lower(cholesky(matrix), jnp.eye(2))
            return root.T @ root, root[0, 0]

        return jax.lax.scan(step, scale * jnp.eye(2), length=2)[1].sum()  # 1/√scale + √scale

    assert_close(quick_jit(jax.grad(jax.grad(total)))(4.0), 3 / 128 - 1 / 32)


def test_no_lapack_call_is_large_enough_to_wait_on_the_thread_pool():
    """The hang is a race, so this looks for its cause: a batch that jaxlib puts at 200,000 operations."""
    shapes = (4, 100, 60, 60), (4, 100, 20, 60), (4, 100, 20, 20), (4, 100)
    gradient = jax.vmap(jax.grad(lambda natural: MNIW(natural).entropy().sum()))
    program = jax.jit(gradient).lower(tuple(jax.ShapeDtypeStruct(s, float) for s in shapes)).as_text()
    results = re.findall(r"custom_call @lapack.* -> \(?tensor<([\dx]+)xf64>", program)
    assert results
    for result in results:
        *batch, rows, columns = map(int, result.split("x"))
        assert math.prod(batch) == 1 or math.prod(batch) * rows * rows * columns < 200_000
