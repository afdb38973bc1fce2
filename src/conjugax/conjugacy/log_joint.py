"""A user's log-joint as a term graph, with its latent variables marked."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.conjugacy.algebra.normal_form import NormalForm
from conjugax.conjugacy.algebra.polynomials import Polynomial, Stuck
from conjugax.conjugacy.errors import refusal
from conjugax.conjugacy.graph.terms import Term, argument
from conjugax.conjugacy.graph.tracer import trace
from conjugax.conjugacy.supports import check_support, outcomes
from conjugax.errors import ModelError

Supports = Mapping[str | int, Any]

SEEKS_REAL = contextvars.ContextVar("SEEKS_REAL", default=False)
"""Whether a log-joint is being traced for a real variable. A marginal then gives its shorter, expanded form."""


class LogJoint(NamedTuple):
    """`args` has a term in place of each array of the function's arguments, and `root` is its result."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    root: Term

    @property
    def leaves(self) -> list[Term]:
        return jax.tree.leaves(self.args)

    @property
    def variables(self) -> list[Term]:
        return [leaf for leaf in self.leaves if leaf.latents]

    @property
    def dtype(self) -> Any:
        return self.root.dtype

    def known(self, values: Sequence[Any]) -> dict[Term, Any]:
        """The values of the arguments that are not latent, given in order as pytrees."""
        terms = [leaf for leaf in self.leaves if not leaf.latents]
        return dict(zip(terms, map(jnp.asarray, jax.tree.leaves(values)), strict=True))


def argument_names(function: Callable[..., Any], example_args: Sequence[Any]) -> list[str]:
    if not isinstance(example_args, tuple | list):
        raise ModelError(
            "`example_args` must be a tuple, with one example for each argument of the log-joint."
        )
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[n] if n < len(names) else f"argument {n}" for n in range(len(example_args))]


def with_arguments(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """Names a function's positional arguments, for a later analysis to refer to."""
    parameters = [
        inspect.Parameter(name.replace(" ", "_"), inspect.Parameter.POSITIONAL_ONLY) for name in names
    ]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def position_of(key: str | int, names: Sequence[str]) -> int:
    """An argument's position, from that or from its name."""
    if key in names:
        return names.index(key)
    if isinstance(key, str) or not -len(names) <= key < len(names):
        raise ModelError(f"There is no argument {key!r}; `example_args` gives {', '.join(names) or 'none'}.")
    return key % len(names)


def shape_of(name: str, value: Any) -> jax.ShapeDtypeStruct:
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array | jax.ShapeDtypeStruct):
        raise ModelError(
            f"{name!r} holds a {type(value).__name__}. Pass arrays, and close over anything else."
        )
    return jax.ShapeDtypeStruct(
        getattr(value, "shape", ()),
        jax.dtypes.canonicalize_dtype(getattr(value, "dtype", type(value)), allow_extended_dtype=True),
    )


def indexable(value: Any) -> Any:
    """A fixed argument. NumPy's arrays cannot be indexed by a traced label, so they become JAX's."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return value
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value)


def traced(function: Callable[..., Any], supports: Supports, example_args: Sequence[Any]) -> LogJoint:
    names = argument_names(function, example_args)
    declared = {position_of(key, names): support for key, support in supports.items()}
    args = tuple(
        terms_of(names[n], example, n in declared, declared.get(n)) for n, example in enumerate(example_args)
    )

    def total(*args: Any) -> jax.Array:
        return functools.reduce(jnp.add, summands(function(*args)))

    return LogJoint(total, args, trace_log_joint(total, args))


def summands(result: Any) -> list[jax.Array]:
    """A log-joint's result, which is one number or a tuple of numbers to be added."""
    if result is None or (isinstance(result, tuple | list) and not result):
        raise ModelError("The log-joint must return one number, but returned nothing.")
    parts = list(map(jnp.asarray, result if isinstance(result, tuple | list) else [result]))
    for part in parts:
        if part.size != 1:
            raise ModelError(f"The log-joint must return one number, not shape {part.shape}; sum its terms.")
    return [part.reshape(()).astype(jnp.result_type(part, float)) for part in parts]


def trace_log_joint(function: Callable[..., Any], args: Sequence[Any], to_analyse: bool = True) -> Any:
    token = SEEKS_REAL.set(to_analyse and any(leaf.support == "real" for leaf in jax.tree.leaves(args)))
    try:
        return trace(function, *args)
    except jax.errors.JAXTypeError as error:
        raise ModelError(
            "The log-joint cannot be traced, as under `jax.jit`. Use jax.numpy, write `jnp.where` for an `if` on an "
            f"argument, and close over sizes. JAX says: {error}"
        ) from error
    finally:
        SEEKS_REAL.reset(token)


def terms_of(name: str, example: Any, latent: bool, support: Any) -> Any:
    """A latent argument that is a pytree has one support, or one for each of its arrays."""
    leaves, structure = jax.tree.flatten_with_path(example)
    supports = jax.tree.leaves(support) or [support]
    if len(supports) not in (1, len(leaves)):
        raise ModelError(f"{name!r} holds {len(leaves)} arrays, but has {len(supports)} supports.")
    terms = []
    for (path, leaf), own in zip(leaves, supports * (len(leaves) // len(supports)), strict=True):
        label = name + jax.tree_util.keystr(path)
        like = shape_of(name, leaf)
        dtype = like.dtype
        if latent:
            check_support(label, own, like.shape)
            dtype = dtype if outcomes(own) else jnp.result_type(dtype, float)
        terms.append(argument(label, like.shape, dtype, own))
    return jax.tree.unflatten(structure, terms)


def expand(form: NormalForm, term: Term) -> Polynomial:
    """The term's polynomial, or a refusal."""
    try:
        return form(term)
    except Stuck as stuck:
        assert stuck.term is not None
        reason = str(stuck) or "one term is not linear in the statistics of any family"
        raise refusal(stuck.term.latents or term.latents, stuck.term, reason) from None
