"""The identity that every conditional must satisfy: log p(x | rest) + log p(rest) = log p(x, rest)."""

import jax
import numpy as np

from conjugax.conjugacy import Categories, complete_conditional, marginalize
from tests.compiling import quick_jit


def point(support, shape, rng):
    """Spread widely, so that it lies far from the examples."""
    if isinstance(support, Categories) or support == "binary":
        return rng.integers(2 if support == "binary" else support.count, size=shape)
    if support == "positive_definite":
        root = rng.normal(size=shape)
        return root @ root.mT + 0.3 * np.eye(shape[-1])
    if support == "simplex":
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])
    normal = np.asarray(2 * rng.normal(size=shape))
    return np.asarray(
        {"positive": np.exp(normal), "unit_interval": 1 / (1 + np.exp(normal))}.get(support, normal)
    )


def check(log_joint, argnum, support, args):
    """Holds the conditional and the marginal to the log-joint at random values, and returns both."""
    several = isinstance(argnum, tuple)
    positions, supports = (argnum, support) if several else ((argnum,), (support,))
    # One more argument, whose example is abstract, turns off the library's own numerical check.
    shapes = *args, jax.ShapeDtypeStruct((), float)
    conditional, marginal = (
        derive(lambda *args: log_joint(*args[:-1]), argnum, support=support, example_args=shapes)
        for derive in (complete_conditional, marginalize)
    )

    @quick_jit
    def both(*args):
        others, value = (
            [x for n, x in enumerate(args) if n not in positions],
            tuple(args[n] for n in positions),
        )
        member, rest = conditional(*others, 0.0), marginal(*others, 0.0)
        return member, rest, member.log_prob(value if several else value[0]).sum() + rest, log_joint(*args)

    rng, args = np.random.default_rng(0), list(args)
    for _ in range(4):
        for position, own in zip(positions, supports, strict=True):
            args[position] = point(own, np.shape(args[position]), rng)
        member, rest, found, expected = both(*args)
        assert not np.isnan(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
    return member, float(rest)
