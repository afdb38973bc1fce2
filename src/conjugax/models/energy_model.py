"""A model that is an energy, from which every conjugate method follows."""

import abc
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.blocks.local import AbstractLocal, Local
from conjugax.energy.blocks.parameters import Fixed
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.constraints.restrict import blocks_with_zeros, with_blocks
from conjugax.energy.energy import SOLVER, Energy, Inferred, check_affine
from conjugax.errors import ModelError
from conjugax.families import Bernoulli, Categorical
from conjugax.inference.conjugate.batching import linked, plan_batches
from conjugax.inference.conjugate.em import EM
from conjugax.inference.conjugate.method import AbstractAscent, AbstractConjugateMethod, SweepTrainer
from conjugax.inference.conjugate.sweep import evaluate, points, settle
from conjugax.inference.devices import is_shared
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel, Answers, Frames, Kind, Purpose, Query, Request, Values
from conjugax.models.holding import Holding, best_start, nearest_values, optimized_with_zeros
from conjugax.models.init.generic import generic_start
from conjugax.models.init.guesses import default_values
from conjugax.models.parameters import Params
from conjugax.runtime import keys, memory
from conjugax.runtime.compiling import jit
from conjugax.runtime.messages import called


class AbstractEnergyModel(AbstractModel[Inferred]):
    """Only `energy` has no default. The model's values are those of its global blocks, by name."""

    paired_axes: ClassVar = ("lags",)  # a conjugate regression keeps the products of its regressors

    @property
    def default_method(self) -> Method:
        return EM()

    @property
    def reach(self) -> int | None:
        """How many earlier frames a factor reads. If it is known, a long sequence can be cut with no loss."""
        return None

    @abc.abstractmethod
    def energy(self, schema: Schema) -> Energy:
        """The log joint density, for data of this shape."""

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return generic_start(self.energy(data.schema), data, key)

    def blank(self, schema: Schema) -> Values:
        return self.energy(schema).start()

    def states(self, inferred: Inferred) -> Int[Array, "batch time"]:
        """The jointly most probable states of the last block of states."""
        for name in reversed(inferred.energy.order):
            if isinstance(block := inferred.energy.locals.get(name), AbstractStates):
                return block.mode(inferred.beliefs[name].natural, inferred.batch)
        return super().states(inferred)

    def posterior(self, inferred: Inferred) -> Mapping[str, Array]:
        """Any of `probabilities`, `mean` and `covariance`, each from the last local block that has it."""
        found: dict[str, Array] = {}
        for name in inferred.energy.order:
            if name in inferred.energy.locals:
                found |= inferred.energy.locals[name].summary(inferred.beliefs[name], inferred.batch)
        return found

    def block_states(self, inferred: Inferred, name: str) -> Int[Array, "batch time ..."]:
        """The jointly most probable states of one block."""
        match block := local_block(inferred.energy, name):
            case AbstractStates():
                return block.mode(inferred.beliefs[name].natural, inferred.batch)
            case Local(prior=Categorical() | Bernoulli()):
                return block.prior.with_natural(inferred.beliefs[name].natural).mode()
        raise ModelError(f"The block {name!r} has no discrete states; see `posterior` for what it has.")

    def block_posterior(self, inferred: Inferred, name: str) -> Mapping[str, Array]:
        """`posterior`, of one block."""
        if not (found := local_block(inferred.energy, name).summary(inferred.beliefs[name], inferred.batch)):
            raise ModelError(
                f"The block {name!r} has no `summary`, so `posterior` has nothing to show of it."
            )
        return found

    def batched(self, data: Dataset, purpose: Purpose) -> Dataset:
        if purpose != "training":
            data = data.planned(coarse=True)
        return plan_batches(self.energy(data.schema), self.reach, data, per_frame=purpose == "frames")

    def objection(self, method: Method, schema: Schema) -> str | None:
        if not isinstance(method, AbstractConjugateMethod):
            return "it is for models with networks"
        return method.objection(self.energy(schema))

    def trainer(
        self,
        method: Method,
        data: Dataset,
        held_out: Dataset | None,
        key: PRNGKeyArray,
        init: Values | None,
        fixed: Params,
    ) -> SweepTrainer:
        assert isinstance(method, AbstractConjugateMethod)
        check_affine(self.energy(data.schema), data)
        if isinstance(method, AbstractAscent):
            data = self._uncut(data)
        return SweepTrainer(method, self.restricted_energy(data.schema, init, fixed), data, held_out, key)

    def _uncut(self, data: Dataset) -> Dataset:
        """Long sequences whole, if the budget is ours to choose and there is room. Exact cuts change no result."""
        if not data.plan.is_default or is_shared(data) or not any(spec.linked for spec in data.specs):
            return data
        roomy = self.batched(data.planned(memory=max(memory.spare(), data.plan.memory), cut=None), "training")
        return data if any(spec.linked for spec in roomy.specs) else roomy

    def restricted_energy(self, schema: Schema, init: Values | None, fixed: Params) -> Energy:
        """The energy, restricted to the values that have the `fixed` entries and the exact zeros of `init`."""
        energy = self.energy_holding(schema, fixed) if fixed else self.energy(schema)
        if init is None:
            return energy
        energy = with_blocks(energy, blocks_with_zeros(energy, init))
        return with_blocks(energy, optimized_with_zeros(self, schema, init, fixed))

    def energy_holding(self, schema: Schema, fixed: Params) -> Energy:
        """The energy, restricted to the values whose params have the `fixed` entries."""
        return Holding(self, schema, fixed).restrict(self.energy(schema))

    def start_with(self, values: Values, given: Params, data: Dataset, search: bool) -> Values:
        energy = self.energy_holding(data.schema, given)
        if not search or EM().objection(energy) or not isinstance(self.default_method, AbstractAscent):
            return nearest_values(energy, values)
        # Neutral values leave it to the given entries to tell the states apart.
        kept = {
            name: values[name]
            for name, block in self.energy(data.schema).globals.items()
            if isinstance(block, Fixed)
        }
        return best_start(energy, data, [values, default_values(energy) | kept])

    def answers(self, request: Request, values: Values, data: Dataset) -> Answers:
        query, key, samples, later, arguments = request
        self._refuse("answers without sampling", "samples", samples)
        energy = self.energy(data.schema).solved_by(values.get(SOLVER))
        batches = iter(data)
        if any(spec.linked for spec in data.specs):
            batches = linked(energy, points(energy, values), data, later, key if later == "sample" else None)
        for batch, own in zip(batches, arguments, strict=False):
            if own is not None:
                settled = None if energy.exact else settle(energy, points(energy, values), batch)
                yield self._answer(query, energy, values, batch, settled, own)

    def completions(self, values: Values, data: Dataset, key: PRNGKeyArray) -> Answers:
        link_key, key = keys.split(key)
        each = ((keys.fold_in(key, index),) for index in itertools.count())
        return self.answers(Request(_completion, link_key, None, "sample", each), values, data)

    def score(
        self, values: Values, data: Dataset, key: PRNGKeyArray, samples: int | None, estimator: str | None
    ) -> tuple[float, Kind]:
        self._refuse("answers without sampling", "samples", samples)
        self._refuse("has one way to find its likelihood", "estimator", estimator)
        energy = self.energy(data.schema).solved_by(values.get(SOLVER))
        return float(evaluate(energy, points(energy, values), data)), "exact" if energy.exact else "bound"

    @jit
    def _answer(
        self, query: Query, energy: Energy, values: Values, batch: Batch, settled: Any, arguments: tuple
    ) -> tuple[PyTree, Array]:
        if settled is None:
            inferred = energy.infer(energy.points(values), batch)
        else:
            inferred = Inferred(energy, settled[0], batch, settled[1])
        return query(self, inferred, *arguments), inferred.bound

    def _refuse(self, reason: str, name: str, setting: object) -> None:
        if setting is not None:
            raise ModelError(f"{type(self).__name__} {reason}; leave out {called(name)}.")


def local_block(energy: Energy, name: str) -> AbstractLocal:
    """The block that a user has named."""
    if name not in energy.locals:
        names = ", ".join(filter(energy.locals.__contains__, energy.order)) or "none"
        raise ModelError(f"The model has no local block {name!r}; it has {names}.")
    return energy.locals[name]


def _completion(model: AbstractEnergyModel, inferred: Inferred, key: PRNGKeyArray) -> Frames:
    """With several local blocks, the draw is a Gibbs sweep from mean field."""
    energy, beliefs, batch, _ = inferred
    return model.impute(energy.infer(beliefs, batch, inferred.statistics, 1, key))
