"""From a Python function to a term graph, by way of its jaxpr."""

import functools
import itertools
import linecache
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import equinox
import jax
import jax.numpy as jnp
from jax.extend.core import Literal, jaxpr_as_fun
from jax.scipy import special

import conjugax
from conjugax.conjugacy.graph import library
from conjugax.conjugacy.graph.terms import Term, ancestors, constant, make

MOST_UNROLLED = 128  # steps of a scan

_LIBRARIES = tuple(str(Path(str(module.__file__)).parent) + "/" for module in (jax, equinox, conjugax))
_CALLS = {"jit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}

# Library functions that are kept whole, since what they expand into (an LU factorisation, say) hides the algebra.
# Each output becomes one operation.
_KEPT: dict[str, dict[str, Callable[..., Any]]] = {
    "logit": {"logit": special.logit},
    "det": {"det": jnp.linalg.det},
    "slogdet": {"det_sign": library.det_sign, "log_det": library.log_det},
    "lower_cholesky": {"cholesky": library.lower_cholesky},
    "lower_inverse": {"lower_inverse": library.lower_inverse},
}


def trace(function: Callable[..., Any], *args: Any, source: Any = None) -> Any:
    """`function(*args)`, where the arguments and the result are pytrees of terms.

    Args:
        source: the line to credit every new term to, in place of its own.
    """
    terms = jax.tree.leaves(args)
    shapes = jax.tree.map(lambda term: jax.ShapeDtypeStruct(term.shape, term.dtype), args)
    # A new function each time, or JAX would answer from its cache and miss a change in what this one closes over.
    jaxpr, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*shapes)
    return jax.tree.unflatten(jax.tree.structure(result), _inline(jaxpr, terms, source))


def source_line(term: Term) -> str | None:
    """The innermost line of the user's code that made the term, as "file:line: text"."""
    for frame in getattr(term.source, "frames", ()):
        if not frame.file_name.startswith(_LIBRARIES) and not frame.file_name.endswith("contextlib.py"):
            text = linecache.getline(frame.file_name, frame.line_num).strip()
            return f"{frame.file_name}:{frame.line_num}" + (f": {text}" if text else "")
    return None


def _inline(closed: Any, args: Sequence[Term], source: Any) -> list[Term]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, args, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        known[variable] = constant(value, variable.aval.dtype)

    def read(atom: Any) -> Term:
        dtype = atom.aval.dtype
        return constant(atom.val, dtype) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        results = _equation(equation, list(map(read, equation.invars)), source)
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _equation(equation: Any, args: list[Term], inherited: Any) -> Sequence[Term]:
    op = equation.primitive.name
    params = equation.params
    source = inherited or equation.source_info.traceback
    avals = [variable.aval for variable in equation.outvars]
    latent = any(arg.latents for arg in args)
    if op in _CALLS and (latent or op == "jit"):  # elsewhere, custom derivatives are worth keeping
        body = params.get("jaxpr") or params["call_jaxpr"]
        origin = getattr(body, "jaxpr", body).debug_info
        owner = next((folder for folder in _LIBRARIES if folder in (origin.func_src_info or "")), None)
        name = origin.func_name if owner and any(arg.inputs for arg in args) else None
        if name in _KEPT and _is_plain_call(name, args, avals, body):
            pairs = zip(_KEPT[name].items(), avals, strict=True)
            return [make(op, args, aval.shape, aval.dtype, run, source=source) for (op, run), aval in pairs]
        if name != "chain_solve" or not latent:
            # JAX caches the bodies of its own functions, with the lines of whoever called them first.
            return _inline(body, args, source if owner == _LIBRARIES[0] else inherited)
        op = name
    elif op == "custom_linear_solve" and latent and (solution := _solve(params, args, source)):
        return solution
    elif op == "cond" and latent:
        branches = [_inline(branch, args[1:], inherited) for branch in params["branches"]]
        if args[0].op == "platform_index":  # every branch means the same, and the last is the portable one
            return branches[-1]
        return [
            trace(jax.lax.select_n, args[0], *cases, source=source) for cases in zip(*branches, strict=True)
        ]
    elif op == "scan" and latent and not _operands_of_scan(params)[1]:  # lax.map
        axes = [None if n < _operands_of_scan(params)[0] else 0 for n in range(len(args))]
        return trace(
            jax.vmap(jaxpr_as_fun(params["jaxpr"]), axes, axis_size=params["length"]), *args, source=inherited
        )
    elif op == "scan" and latent and 0 < params["length"] <= MOST_UNROLLED:
        return _unroll(params, args, inherited, source)
    elif op == "cholesky" and avals[0].dtype.kind == "f":
        # JAX's own leaves its upper triangle unset, and can deadlock.
        return [make(op, args, avals[0].shape, avals[0].dtype, library.lower_cholesky, source=source)]
    elif op == "split":
        return trace(functools.partial(_split, params["sizes"], params["axis"]), *args, source=source)
    elif op == "unstack":
        return trace(functools.partial(_unstack, params["axis"]), *args, source=source)

    def bind(*arrays: Any, output: int) -> Any:
        results = equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(params))
        return results[output] if equation.primitive.multiple_results else results

    return [
        make(
            op,
            args,
            aval.shape,
            aval.dtype,
            functools.partial(bind, output=n),
            {**params, "output": n},
            source,
        )
        for n, aval in enumerate(avals)
    ]


def _is_plain_call(name: str, args: list[Term], avals: list[Any], body: Any) -> bool:
    """A body that has been differentiated, or mapped over a later axis, keeps its name but not its meaning."""
    shape = args[0].shape
    square = len(shape) >= 2 and shape[-1] == shape[-2]
    wanted = shape if name in ("logit", "lower_cholesky", "lower_inverse") else shape[:-2] if square else None
    if len(args) != 1 or [aval.shape for aval in avals] != [wanted] * len(_KEPT[name]):
        return False
    if not square or shape[-1] not in shape[:-2]:
        return True
    # Shapes cannot tell which axes of a cube were mapped, but the body can.
    function = next(iter(_KEPT[name].values()))
    like = jax.ShapeDtypeStruct(shape, args[0].dtype)
    forms = itertools.accumulate(shape[:-2], lambda inner, _: jax.vmap(inner), initial=function)
    return any(str(body) == str(jax.make_jaxpr(form)(like).eqns[0].params["jaxpr"]) for form in forms)


def _solve(params: dict[str, Any], args: list[Term], source: Any) -> list[Term] | None:
    """`solve` and `inv`, however they are batched: the solver's own matrix product, with the inverse in it."""
    if params["const_lengths"].matvec != 1 or len(args) != sum(params["const_lengths"]) + 1:
        return None
    matrix, *constants, right = args
    for factors in ancestors(constants, lambda term: term.number > matrix.number):
        if factors.op in ("lu", "cholesky") and _is_view(factors.args[0], matrix):
            inverse = make("inv", [matrix], matrix.shape, matrix.dtype, jnp.linalg.inv, source=source)
            return _inline(params["jaxprs"].matvec, [inverse, right], source)
    return None


def _is_view(term: Term, matrix: Term) -> bool:
    """Whether it is the matrix or its transpose."""
    swap = *range(matrix.ndim - 2), matrix.ndim - 1, matrix.ndim - 2
    while term is not matrix and (term.op == "stop_gradient" or term.params.get("permutation") == swap):
        term = term.args[0]
    return term is matrix


def _operands_of_scan(params: dict[str, Any]) -> tuple[int, int]:
    """How many are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = map(len, params["ft_in"].unpack())  # from JAX 0.11
    return fixed, carried


def _unroll(params: dict[str, Any], args: list[Term], inherited: Any, source: Any) -> list[Term]:
    fixed, carried = _operands_of_scan(params)
    constants, carry, scanned = args[:fixed], args[fixed : fixed + carried], args[fixed + carried :]
    slices = trace(lambda *arrays: [_unstack(0, array) for array in arrays], *scanned, source=source)
    steps = range(params["length"])
    outputs = {}
    for step in reversed(steps) if params["reverse"] else steps:
        results = _inline(params["jaxpr"], [*constants, *carry, *(rows[step] for rows in slices)], inherited)
        carry, outputs[step] = results[:carried], results[carried:]
    columns = zip(*(outputs[step] for step in steps), strict=True)
    return [*carry, *(trace(jnp.stack, list(column), source=source) for column in columns)]


def _split(sizes: Sequence[int], axis: int, array: Any) -> list[Any]:
    edges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [jax.lax.slice_in_dim(array, start, stop, axis=axis) for start, stop in edges]


def _unstack(axis: int, array: Any) -> list[Any]:
    return [jax.lax.index_in_dim(array, index, axis, keepdims=False) for index in range(array.shape[axis])]
