"""Choosing between models by the likelihood of data that they were not fitted on."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from conjugax.data.prepare import for_training
from conjugax.data.sequences import Part, Rows, Sequences
from conjugax.data.subjects import with_subjects
from conjugax.data.validate import count_categories
from conjugax.errors import DataError, ModelError
from conjugax.fitting.fit import fit_prepared
from conjugax.fitting.plan import prepare
from conjugax.fitting.subjects import Varying
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel
from conjugax.registry import describe
from conjugax.runtime.memory import Memory
from conjugax.runtime.settings import check_count, check_seed

Fold = list[tuple[int, Rows]]  # a sequence, and some of its frames

_TIE = 1e-3  # nats a frame; fits stop short of their optimum by about this much


class CrossValidation(NamedTuple):
    """Held-out log likelihoods, in nats a frame.

    Attributes:
        models: the candidates.
        scores: (models, folds).
        kinds: for each model, whether its scores are exact or bounds. A bound undervalues its model.
    """

    models: tuple[AbstractModel, ...]
    scores: np.ndarray
    kinds: tuple[str, ...]

    def __repr__(self) -> str:
        rows = zip(self.mean, self.standard_error, self.kinds, self.models, strict=True)
        lines = [
            f"{'*' if model is self.best else ' '} {mean:9.4f} ± {error:.4f}  {kind:8}  {model!r}"
            for mean, error, kind, model in rows
        ]
        return "\n".join(
            [f"CrossValidation in nats a frame, over {self.scores.shape[1]} folds; * is best", *lines]
        )

    @property
    def mean(self) -> np.ndarray:
        return self.scores.mean(1)

    @property
    def standard_error(self) -> np.ndarray:
        """Of each model's shortfall from the one with the highest mean, paired by fold."""
        shortfall = self.scores[self.mean.argmax()] - self.scores
        return shortfall.std(1, ddof=1) / np.sqrt(shortfall.shape[1])

    @property
    def best(self) -> AbstractModel:
        """The first model that comes within one standard error of the highest mean."""
        return self.models[np.argmax(self.mean.max() - self.mean <= self.standard_error + _TIE)]


def cross_validate(
    models: Sequence[AbstractModel],
    data: Any,
    *,
    folds: int = 4,
    method: Method | None = None,
    seed: int = 0,
    inputs: Any = None,
    noise: Any = None,
    confidence: Any = None,
    subjects: Any = None,
    varying: Varying = None,
    fixed: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
    restarts: int = 1,
    memory: Memory = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CrossValidation:
    """Fits each model without each fold of the data, and scores it on that fold.

    A fold holds whole sequences if there are at least `folds` of them, and otherwise one stretch of each. Where
    every model has independent rows, it holds random rows.

    Args:
        models: the candidates, simplest first.
        data: as in `fit`.
        folds: how many parts to divide them into.
        method: one for all the models; by default each model's own.
        seed: of the folds and of every fit.
        fixed: params to hold, as in `fit`: one dict for all the models, or a list with a dict or None for each.
        subjects, varying: as in `fit`. Each subject's sequences are spread over the folds. One that has none left to
            be fitted on is scored as a new subject.
        inputs, noise, confidence, restarts, memory: as in `fit`.
        checkpoint: a file in which to keep the progress of all the fits, until they are done.
        progress: called with the fits done and their number.
    """
    check_count("folds", folds, least=2)
    check_seed(seed)
    models = tuple(models) if isinstance(models, Sequence) else ()
    if not models or not all(isinstance(model, AbstractModel) for model in models):
        raise ModelError("Give a list of models to choose from, such as [HMM(2), HMM(3), HMM(4)].")
    if len({model.needs.num_columns for model in models} - {None}) > 1:
        raise ModelError("The models must describe the same columns, or their scores cannot be compared.")
    if any(np.any(model.needs.continuous != models[0].needs.continuous) for model in models):
        raise ModelError("A density of real values cannot be compared with a probability of whole numbers.")
    held = fixed if isinstance(fixed, Sequence) else [fixed] * len(models)
    if len(held) != len(models):
        raise ModelError(f"fixed lists {len(held)} sets of params, but there are {len(models)} models.")
    # Checked whole, so that a message names the user's own frames.
    whole = for_training(models[0].needs, data, {"inputs": inputs, "noise": noise, "confidence": confidence})
    if len({whole.schema.columns, *(model.needs.columns for model in models)} - {None}) > 1:
        raise ModelError(
            "The models must name the same columns, in the same order. Give the data just those."
        )
    given = {"data": whole.sequences, **whole.covariates}
    names = with_subjects(whole, subjects).subjects
    independent = all(model.needs.independent for model in models)
    parts = _folds(whole.sequences.lengths, names, folds, independent, seed)

    options: dict[str, Any] = {
        "keep_outliers": True,
        "memory": memory,
        "categories": max(count_categories(model.needs, whole.survey.high) for model in models),
    }
    scores = np.zeros((len(models), folds))
    kinds = [""] * len(models)
    identity = {"model": describe(models), "method": describe(method), "seed": seed, "restarts": restarts}
    identity["fixed"] = [sorted(each.items()) if isinstance(each, Mapping) else [] for each in held]
    if names:
        identity["subjects"] = names, varying
    with Checkpoint.opened(checkpoint, False, data=whole, **identity, folds=folds) as opened:
        for done, (row, column) in enumerate(np.ndindex(scores.shape), 1):
            model = models[row]
            rest = _cut(
                given, names, [piece for fold in parts if fold is not parts[column] for piece in fold]
            )
            prepared = prepare(
                model, rest.pop("data"), subjects=rest.pop("subjects"), covariates=rest, **options
            )
            chosen = model.default_method if method is None else method
            fitted = fit_prepared(
                model,
                prepared,
                chosen,
                seed,
                restarts=restarts,
                checkpoint=opened,
                fixed=held[row],
                varying=varying,
            )
            score = fitted.log_likelihood(**_cut(given, names, parts[column]), memory=memory)
            scores[row, column] = score.per_frame
            if kinds[row] != "bound" and (score.kind != "exact" or not kinds[row]):
                kinds[row] = score.kind
            if progress is not None:
                progress(done, scores.size)
    return CrossValidation(models, scores, tuple(kinds))


def _folds(
    lengths: Sequence[int], subjects: Sequence[str] | None, count: int, independent: bool, seed: int
) -> list[Fold]:
    folds: list[Fold] = [[] for _ in range(count)]
    if independent:
        fold_of = np.random.default_rng(seed).permutation(sum(lengths)) % count
        for index, own in enumerate(np.split(fold_of, np.cumsum(lengths)[:-1])):
            for fold in np.unique(own):
                folds[fold].append((index, np.flatnonzero(own == fold)))
    elif len(lengths) >= count:
        for index in sorted(
            range(len(lengths)), key=lambda index: (subjects and subjects[index], -lengths[index])
        ):
            lightest = min(folds, key=lambda fold: sum(lengths[member] for member, _ in fold))
            lightest.append((index, slice(0, lengths[index])))
    else:
        for index, length in enumerate(lengths):
            edges = itertools.pairwise(np.linspace(0, length, count + 1).astype(int).tolist())
            for stretches, (start, stop) in zip(folds, edges, strict=True):
                if stop > start:
                    stretches.append((index, slice(start, stop)))
    if not all(folds):
        raise DataError(f"{sum(lengths)} frames are too few for {count} folds.")
    return folds


def _cut(given: dict[str, Sequences], subjects: Sequence[str] | None, pieces: Fold) -> dict[str, Any]:
    def rows_of(sequences: Sequences, index: int, rows: Rows) -> Any:
        if scipy.sparse.issparse(source := sequences.sources[index]):
            return source[rows].astype(sequences.dtype)
        return Part(source, rows, sequences.dtype)

    cut = {name: [rows_of(sequences, *piece) for piece in pieces] for name, sequences in given.items()}
    return {**cut, "subjects": subjects and [subjects[index] for index, _ in pieces]}
