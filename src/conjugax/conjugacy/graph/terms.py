"""The nodes of a term graph."""

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util

from conjugax.conjugacy.supports import Support

Shape = tuple[int, ...]

_SHARED_CELLS = 64  # constants up to this size are shared by value
_numbers = itertools.count()
_shared: "weakref.WeakValueDictionary[Hashable, Term]" = weakref.WeakValueDictionary()


class Term:
    """One operation on earlier terms. Equal terms are one object, so `is` compares whole subgraphs.

    Attributes:
        op: the name of a JAX primitive or of a library function, "argument" or "constant".
        args: its operands.
        params: its settings, as JAX names them.
        inputs: the arguments that it depends on.
        latents: those of them that have a support.
    """

    def __init__(
        self,
        op: str,
        args: Sequence["Term"],
        shape: Sequence[int],
        dtype: Any,
        function: Callable[..., Any] | None = None,
        params: Mapping[str, Any] | None = None,
        source: Any = None,
    ) -> None:
        self.op = op
        self.args = tuple(args)
        self.shape = tuple(map(int, shape))
        self.dtype = dtype
        self.function = function
        self.params = dict(params or {})
        self.source = source
        self.number = next(_numbers)  # a term comes after its operands
        self.inputs: frozenset[Term] = frozenset().union(*(arg.inputs for arg in args))
        self.latents: frozenset[Term] = frozenset().union(*(arg.latents for arg in args))
        self.facts: dict[str, Any] = {}  # what has been worked out about it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return self.params["name"]

    @property
    def support(self) -> Any:
        return self.params.get("support")

    def compute(self, *arrays: Any, **settings: Any) -> Any:
        assert self.function is not None
        return self.function(*arrays, **settings)

    def on(self, args: Sequence["Term"]) -> "Term":
        """The same operation on other operands of the same shapes."""
        return make(self.op, args, self.shape, self.dtype, self.function, self.params, self.source)

    def __repr__(self) -> str:
        return describe(self)


def make(
    op: str,
    args: Sequence[Term],
    shape: Sequence[int],
    dtype: Any,
    function: Callable[..., Any] | None = None,
    params: Mapping[str, Any] | None = None,
    source: Any = None,
) -> Term:
    """The one term with this operation, operands and settings."""
    key = op, tuple(args), tuple(shape), dtype, tuple((params or {}).items())
    try:
        term = _shared.get(key)
    except TypeError:  # settings that cannot be compared
        return Term(op, args, shape, dtype, function, params, source)
    if term is None:
        term = _shared[key] = Term(op, args, shape, dtype, function, params, source)
    return term


def argument(name: str, shape: Sequence[int], dtype: Any, support: Support | None = None) -> Term:
    """An input of the graph. With a support, it is a latent variable."""
    term = Term("argument", (), shape, dtype, params={"name": name, "support": support})
    term.inputs = frozenset([term])
    term.latents = frozenset() if support is None else term.inputs
    return term


def constant(value: Any, dtype: Any) -> Term:
    """An array that the function closed over. One that is being traced, or a key, counts as unknown."""
    if isinstance(value, jax.core.Tracer) or jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        term = Term("unknown", (), value.shape, dtype, lambda: value)
        term.inputs = frozenset([term])
        return term
    array = np.asarray(value, dtype)
    if array.size > _SHARED_CELLS:
        return Term("constant", (), array.shape, array.dtype, lambda: array)
    array = array.copy()
    return make("constant", (), array.shape, array.dtype, lambda: array, {"bytes": array.tobytes()})


def ancestors(roots: Iterable[Term], enter: Callable[[Term], bool] = lambda _: True) -> list[Term]:
    """The terms that `enter` accepts and that are reached through such terms, operands first."""
    found: set[Term] = set()
    pending = list(roots)
    while pending:
        if (term := pending.pop()) not in found and enter(term):
            found.add(term)
            pending += term.args
    return sorted(found, key=lambda term: term.number)


def evaluate(roots: Iterable[Term], values: Mapping[Term, Any]) -> dict[Term, Any]:
    """`values`, extended to `roots`. JAX records each operation under the line that first wrote it."""
    known = dict(values)
    for term in ancestors(roots, lambda term: term not in known):
        with source_info_util.user_context(term.source):
            known[term] = term.compute(*(known[arg] for arg in term.args))
    return known


_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "dot_general": "@"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_UNSEEN = {"broadcast_in_dim", "convert_element_type", "squeeze", "reshape", "copy"}
_INDEXED = {"slice", "dynamic_slice", "gather"}


def describe(term: Term, depth: int = 5) -> str:
    """The term roughly as it was written, with "…" for what lies deeper."""
    if term.op == "convert_element_type" and term.args[0].dtype.kind == "f" != term.dtype.kind:
        return f"{term.dtype}({describe(term.args[0], depth)})"
    if term.op in _UNSEEN:
        return describe(term.args[0], depth)
    if term.op == "argument":
        return term.name
    if term.op == "constant" and term.size == 1:
        return f"{term.compute().item():.4g}"
    if not depth or not term.args:
        return "…"
    if term.op in _INDEXED:
        index = [latent.name for arg in term.args[1:] for latent in arg.latents]
        return f"{next(_operands(term, depth))}[{', '.join(dict.fromkeys(index)) or '…'}]"
    if term.op in _INFIX:
        return f" {_INFIX[term.op]} ".join(_operands(term, depth))
    if term.op == "integer_pow":
        return f"{next(_operands(term, depth))} ** {term.params['y']}"
    if term.op == "neg":
        return f"-{next(_operands(term, depth))}"
    return f"{term.op}({', '.join(describe(arg, depth - 1) for arg in term.args)})"


def _operands(term: Term, depth: int) -> Iterator[str]:
    for arg in term.args:
        text = describe(arg, depth - 1)
        yield f"({text})" if " " in text.partition("(")[0] or text[0] == "(" else text
