"""Choosing between models by the likelihood of data that they were not fitted on."""

import itertools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from conjugax.data.prepare import for_training
from conjugax.data.sequences import Part, Rows, Sequences
from conjugax.errors import DataError, ModelError, UnusedStatesWarning
from conjugax.fitting.fit import fit_prepared
from conjugax.fitting.plan import count_categories, with_categories
from conjugax.inference.checkpoint import Kept, discard
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel
from conjugax.runtime.memory import Memory
from conjugax.runtime.settings import check_count, check_seed

Fold = list[tuple[int, Rows]]  # a sequence, and some of its frames

_TIE = 1e-3  # nats a frame; fits stop short of their optimum by about this much


class CrossValidation(NamedTuple):
    """Held-out log likelihoods, in nats a frame.

    Attributes:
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
    restarts: int = 1,
    memory: Memory = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CrossValidation:
    """Fits each model without each fold of the data, and scores it on that fold.

    A fold holds whole sequences if there are at least `folds` of them, and otherwise one stretch of each. Where
    every model has independent rows, it holds random rows. The other arguments are those of `fit`.

    Args:
        models: the candidates, simplest first.
        checkpoint: each fit keeps its own beside this path, until all are done.
        progress: called with the fits done and their number.
    """
    check_count("folds", folds, least=2)
    check_seed(seed)
    models = tuple(models) if isinstance(models, Sequence) else ()
    if not models or not all(isinstance(model, AbstractModel) for model in models):
        raise ModelError("Give a list of models to choose from, such as [HMM(2), HMM(3), HMM(4)].")
    if len({model.needs.support in ("real", "positive") for model in models}) > 1:
        raise ModelError("A density of real values cannot be compared with a probability of whole numbers.")
    # Checked whole, so that a message names the user's own frames.
    whole = for_training(models[0].needs, data, {"inputs": inputs, "noise": noise, "confidence": confidence})
    given = {"data": whole.sequences, **whole.covariates}
    parts = _folds(whole.sequences.lengths, folds, all(model.needs.independent for model in models), seed)

    scores, kinds = np.zeros((len(models), folds)), [""] * len(models)
    for done, (row, column) in enumerate(np.ndindex(scores.shape), 1):
        rest = [piece for fold in parts if fold is not parts[column] for piece in fold]
        with warnings.catch_warnings(action="ignore", category=UnusedStatesWarning):
            needs = models[row].needs
            covariates = _cut(given, rest)
            training = for_training(needs, covariates.pop("data"), covariates, True, memory)
            training = with_categories(needs, training, count_categories(whole))
            kept = _beside(checkpoint, done)
            fitted = fit_prepared(models[row], training, None, method, seed, None, restarts, kept, None)
        score = fitted.log_likelihood(**_cut(given, parts[column]), memory=memory)
        scores[row, column], kinds[row] = score.per_frame, "bound" if kinds[row] == "bound" else score.kind
        if progress is not None:
            progress(done, scores.size)
    if checkpoint is not None and not isinstance(checkpoint, Kept):
        discard(checkpoint)
    return CrossValidation(models, scores, tuple(kinds))


def _beside(checkpoint: str | os.PathLike[str] | None, number: int) -> Kept | None:
    if checkpoint is None:
        return None
    return Kept(
        Path(f"{os.fspath(checkpoint)}.fold{number}"), isinstance(checkpoint, Kept) and checkpoint.overwrite
    )


def _folds(lengths: Sequence[int], count: int, independent: bool, seed: int) -> list[Fold]:
    folds: list[Fold] = [[] for _ in range(count)]
    if independent:
        fold_of = np.random.default_rng(seed).permutation(sum(lengths)) % count
        for index, own in enumerate(np.split(fold_of, np.cumsum(lengths)[:-1])):
            for fold in np.unique(own):
                folds[fold].append((index, np.flatnonzero(own == fold)))
    elif len(lengths) >= count:
        for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
            lightest = min(folds, key=lambda fold: sum(lengths[member] for member, _ in fold))
            lightest.append((index, slice(0, lengths[index])))
    else:
        for index, length in enumerate(lengths):
            edges = itertools.pairwise(np.linspace(0, length, count + 1).astype(int).tolist())
            for stretches, (start, stop) in zip(folds, edges, strict=True):
                stretches += [(index, slice(start, stop))] * (stop > start)
    if not all(folds):
        raise DataError(f"{sum(lengths)} frames are too few for {count} folds.")
    return folds


def _cut(given: dict[str, Sequences], pieces: Fold) -> dict[str, Any]:
    def rows_of(sequences: Sequences, index: int, rows: Rows) -> Any:
        if scipy.sparse.issparse(source := sequences.sources[index]):
            return source[rows].astype(sequences.dtype)
        return Part(source, rows, sequences.dtype)

    return {name: [rows_of(sequences, *piece) for piece in pieces] for name, sequences in given.items()}
