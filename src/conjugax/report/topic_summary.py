"""What a model of word counts has found: each topic's words, and its course through the documents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from conjugax.errors import DataError, ModelError
from conjugax.fitting import Fitted
from conjugax.models import LDA
from conjugax.runtime.settings import check_count

_TINY = 1e-30  # A document may be empty, and a unit never on.


class Topics(NamedTuple):
    """Topics are numbered from 0, as the model's own are.

    Attributes:
        words: the columns `topic`, `rank` (from 1), `word` and `weight`.
        course: each topic's strength from 0 to 1, with a column for each topic and a row for each document, under
            the index of the counts. A list of sequences gives a list.
    """

    words: pd.DataFrame
    course: Any


def topics(
    fitted: Fitted, counts: Any, *, top: int = 10, words: Sequence[str] | None = None, seed: int = 0
) -> Topics:
    """The topics of `LDA`, or of a sigmoid belief network of counts, whose bottom layer has a unit for each.

    For LDA, a word's weight is its probability in the topic, and a topic's strength is its share of the document.
    For a network, the strength is the probability that the unit is on. The weight is |p − q| log(p / q), where p is
    the word's expected share of the documents in which the unit is on, and q its share with the unit switched off.

    Args:
        fitted: a model of word counts.
        counts: one row a document, as for any query. The index of a data frame, such as the year, is kept.
        top: how many words to list for each topic.
        words: the vocabulary, if the model was fitted on columns with no names.
        seed: of a network's draws.
    """
    check_count("top", top)
    width = fitted.schema.features
    if words is None:
        words = fitted.columns or [f"column{number + 1}" for number in range(width)]
    vocabulary = list(words)
    if len(vocabulary) != width:
        raise DataError(f"The model has {width} columns, and {len(vocabulary)} words were given.")
    many = isinstance(counts, list | tuple)
    sequences = list(counts) if many else [counts]
    if isinstance(fitted.model, LDA):
        weights = fitted.params["topics"]
        strengths = [posterior.probabilities for posterior in fitted.posterior(sequences)]
    else:
        added = _unit_weights(fitted)
        strengths = [codes[:, : len(added)] for codes in fitted.encode(sequences, seed=seed)]
        expected = fitted.reconstruct(sequences, seed=seed)
        weights = _effects(added, np.concatenate(strengths), np.concatenate(expected))

    order = np.argsort(-weights, axis=1, kind="stable")[:, :top]
    topic, rank = np.indices(order.shape).reshape(2, -1)
    chosen = order.ravel()
    table = {"topic": topic, "rank": rank + 1, "word": np.array(vocabulary, object)[chosen]}
    courses = [
        pd.DataFrame(own, each.index if isinstance(each, pd.DataFrame) else None).rename_axis(columns="topic")
        for own, each in zip(strengths, sequences, strict=True)
    ]
    return Topics(pd.DataFrame(table | {"weight": weights[topic, chosen]}), courses if many else courses[0])


def _unit_weights(fitted: Fitted) -> np.ndarray:
    """What each unit of the bottom layer adds to the words' logits, (units, words)."""
    given = fitted.params.get("emission.given")
    if fitted.model.needs.support != "count" or given is None:
        raise ModelError(
            f"This {type(fitted.model).__name__} has no topics. They come from LDA, or from a sigmoid belief "
            "network of counts that has hidden units."
        )
    if getattr(fitted.model, "middle", None) == "deterministic":
        raise ModelError("Topics are units that switch on and off, so they need stochastic middle layers.")
    return given.T


def _effects(added: np.ndarray, strengths: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each word's term in the divergence between a unit's documents and the same without the unit, with a sign.

    The logits alone would rank first words that those documents never use, since nothing holds them there.
    """
    shares = expected / np.maximum(expected.sum(1, keepdims=True), _TINY)
    pooled = (strengths.T.astype(float) + _TINY) @ shares + _TINY**2
    log_on = special.log_softmax(np.log(pooled), axis=1)
    log_off = special.log_softmax(log_on - added, axis=1)
    return np.abs(np.exp(log_on) - np.exp(log_off)) * (log_on - log_off)
