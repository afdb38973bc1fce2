import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conjugax.runtime.compiling import light_jit


@pytest.mark.parametrize("size", [3, 2**16])
def test_a_light_function_runs_at_any_size_and_inside_other_transformations(size):
    scaled, x = light_jit(lambda x, name: len(name) * jnp.sin(x)), np.linspace(0, 1, size, dtype=np.float32)
    np.testing.assert_allclose(scaled(x, "ab"), 2 * np.sin(x), rtol=1e-6)
    slope = jax.jit(jax.grad(lambda x: scaled(x, "abc").sum()))(x)
    np.testing.assert_allclose(slope, 3 * np.cos(x), rtol=1e-6)
