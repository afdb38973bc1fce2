"""Checking every cell of the data and of their covariates, and repairing what would wreck a Gaussian fit.

A gross outlier would take a state for itself, so it is treated as missing. A constant column would reward
whichever state holds the most frames with the smallest variance, so it is given a little noise.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from conjugax.data.batch import Gaps
from conjugax.data.schema import Needs, Schema, Support
from conjugax.data.sequences import Rows, Sequences, Source, length, matrices, numbers_of, read
from conjugax.errors import DataError, ModelError
from conjugax.runtime.messages import called, note

Supports = Support | tuple[Support, ...]  # as `Needs` has it

_SAMPLE_CELLS = 2**20
_SAMPLE_FRAMES = 2**8  # the fewest, however wide they are
_LARGEST = 1e100  # squares must stay finite
_TAIL = 0.02  # the share of a column, at each end, that lies outside its bulk
_TAIL_OF_ROWS = 0.005  # less, since no run of frames vouches for a rare cluster
_FENCE = 5.0  # in widths of the bulk
_LONGEST_GLITCH = 3  # a longer excursion may be a rare state
_FEWEST_CELLS = 30
_NOISE = 1e-3  # relative to the other columns' deviations

# These take JAX arrays as well as NumPy's.
_FINITE = lambda x: abs(x) < _LARGEST, "finite numbers, with NaN for a missing one"
_RULES = {
    "positive": (lambda x: x > 0, "positive numbers"),
    "non-negative": (lambda x: x >= 0, "numbers from 0"),
    "angle": (lambda x: abs(x) <= 6.3, "angles in radians, from −π to π or from 0 to 2π"),  # 2π, rounded
    "binary": (lambda x: (x == 0) | (x == 1), "0 or 1"),
    "unit": (lambda x: (x >= 0) & (x <= 1), "0 or 1, or grey values between them"),
    "count": (lambda x: (x >= 0) & (x == x.round()), "counts: whole numbers from 0"),
    "category": (lambda x: (x >= 0) & (x == x.round()), "categories: whole numbers from 0"),
}


class Survey(NamedTuple):
    """What one pass over the data finds.

    Attributes:
        low: each column's least value.
        high: each column's greatest value.
        counts: the observed cells in each column.
        frames: the frames with at least one observed cell.
        gaps: (sequences, 3): for each sequence, the fields of `Gaps`.
        sample: frames, taken evenly from all the data.
        steps: the change from each of those to the next frame.
    """

    low: np.ndarray
    high: np.ndarray
    counts: np.ndarray
    frames: int
    gaps: np.ndarray
    sample: np.ndarray
    steps: np.ndarray


def survey(sequences: Sequences, support: Supports = "real", all_frames: int | None = None) -> Survey:
    """Checks every cell. If these are a share of data with `all_frames` frames, it takes that share of the sample."""
    width = sequences.width
    stride = max(1, (all_frames or sum(sequences.lengths)) // max(_SAMPLE_CELLS // width, _SAMPLE_FRAMES))
    low = np.full(width, np.inf)
    high = np.full(width, -np.inf)
    counts = np.zeros(width, int)
    gaps = np.zeros((len(sequences.sources), 3), int)
    frames = 0
    sample = []
    steps = []
    for index, start, values in sequences.chunks():
        check_values(values, support, lambda t, d, i=index, s=start: sequences.place(i, s + t, d))
        low = np.fmin(low, np.fmin.reduce(values))
        high = np.fmax(high, np.fmax.reduce(values))
        missing = np.isnan(values)
        counts += len(values) - missing.sum(0)
        lacking = missing.sum(1)
        frames += int(np.sum(lacking < width))
        found = _gaps(lacking, width)
        gaps[index, :2] += found.frames, found.partial
        gaps[index, 2] = max(gaps[index, 2], found.width)
        sample.append(values[::stride].copy())
        steps.append(values[1::stride] - values[:-1:stride])
    return Survey(low, high, counts, frames, gaps, np.concatenate(sample), np.concatenate(steps))


def sparse_survey(sequences: Sequences, support: Supports) -> Survey:
    """`survey`, of `compressed` sequences. It keeps no sample of frames."""
    width = sequences.width
    total = sum(sequences.lengths)
    low = np.full(width, np.inf)
    high = np.full(width, -np.inf)
    stored = np.zeros(width, int)
    counts = np.full(width, total)
    gaps = []
    frames = 0
    for index, matrix in enumerate(matrices(sequences)):
        cells = matrix.tocoo()
        check_values(
            cells.data, support, lambda at, i=index, c=cells: sequences.place(i, c.row[at], c.col[at])
        )
        known = ~np.isnan(cells.data)
        np.minimum.at(low, cells.col[known], cells.data[known])
        np.maximum.at(high, cells.col[known], cells.data[known])
        np.add.at(stored, cells.col, 1)
        np.subtract.at(counts, cells.col[~known], 1)
        lacking = np.bincount(cells.row[~known], minlength=matrix.shape[0])
        frames += int(np.sum(lacking < width))
        gaps.append(_gaps(lacking, width))
    zero = np.where(stored < total, 0, np.nan)
    nothing = np.zeros((0, width))
    return Survey(np.fmin(low, zero), np.fmax(high, zero), counts, frames, np.array(gaps), nothing, nothing)


def _gaps(lacking: np.ndarray, width: int) -> Gaps:
    """From the number of cells that each frame lacks."""
    partial = lacking[(lacking > 0) & (lacking < width)]
    return Gaps(int(np.count_nonzero(lacking)), len(partial), int(partial.max(initial=0)))


def check_values(values: np.ndarray, support: Supports, place: Callable[..., str]) -> None:
    """Refuses the first value outside the support. `place` describes a cell, given its index in `values`."""
    if isinstance(support, tuple):
        _check_columns(values, support, place)
        return
    missing = np.isnan(values)
    for allowed, wanted in _rules(support):
        if (wrong := ~(allowed(values) | missing)).any():
            at = tuple(np.argwhere(wrong)[0])
            cure = "Correct it"
            if support == "angle":
                cure += " or, if the angles are degrees, multiply them by π/180"
            elif np.isfinite(values[at]) and support in ("binary", "unit"):
                cure += f", or fit with {called('observations')} real or count"
            elif np.isfinite(values[at]):
                cure += f", or fit a model of other {called('observations')}"
            raise DataError(f"{place(*at)} is {values[at]:g}, but the model takes {wanted}. {cure}.")


def in_support(row: Any, support: Supports) -> Any:
    """Which cells of one frame hold a value that `check_values` accepts, other than NaN. It may be compiled."""
    supports = np.atleast_1d(support)
    accepted = True
    for each in np.unique(supports):
        for allowed, _ in _rules(each):
            accepted &= allowed(row) | (supports != each)
    return accepted


def _rules(support: Support) -> list[tuple[Callable[[Any], Any], str]]:
    return [_FINITE, _RULES[support]] if support in _RULES else [_FINITE]


def _check_columns(values: np.ndarray, supports: tuple[Support, ...], place: Callable[..., str]) -> None:
    for support in dict.fromkeys(supports):
        own = np.array(supports) == support
        check_values(np.where(own, values, np.nan), support, place)


def count_categories(needs: Needs, high: np.ndarray) -> int:
    """One more than the greatest category, given each column's highest value, which is NaN if it has none."""
    return int(np.fmax.reduce(high, initial=0, where=needs.has("category"))) + 1


def check_categories(needs: Needs, high: np.ndarray, count: int) -> None:
    if (highest := count_categories(needs, high) - 1) >= count:
        raise DataError(
            f"The data hold category {highest}, but the model knows only 0 to {count - 1}. "
            "Number the categories from 0, and fit on data that reach the largest or, in Python, give num_categories."
        )


def covariates_of(
    needs: Needs, data: Sequences, given: Mapping[str, Any], input_columns: tuple[str, ...] | None
) -> dict[str, Sequences]:
    """What is known beside the frames: inputs, labels, weights, noise and confidence, checked against them."""
    given = {name: value for name, value in given.items() if value is not None}
    usable = {"weights", *needs.accepts, *needs.requires}
    if needs.num_labels:
        usable.add("labels")
    if unusable := sorted(given.keys() - usable):
        raise ModelError(f"This model takes no {unusable[0]}.")
    if absent := sorted(set(needs.requires) - given.keys()):
        raise ModelError(f"This model needs {absent[0]}, one row for each frame.")
    if "weights" in given and not needs.independent:
        given["weights"] = _sequence_weights(given["weights"], data)
    known = {
        name: Sequences.of(value, name, {"inputs": input_columns, "noise": data.columns}.get(name))
        for name, value in given.items()
    }
    for name, values in known.items():
        if values.lengths != data.lengths:
            raise DataError(f"The {name} must match the data frame for frame: {_mismatch(values, data)}.")
        points = (data.image or (data.width,))[0]
        widths = {"inputs": [values.width], "noise": [1, data.width], "confidence": [points]}.get(name, [1])
        if values.width not in widths:
            raise DataError(f"The {name} have {values.width} columns, but should have {widths[-1]}.")
        if name in ("inputs", "weights"):
            _check_complete(values)
    if "weights" in known:
        found = survey(known["weights"])
        if found.low[0] < 0 or found.high[0] == 0:
            raise DataError("The weights must not be negative, nor all zero.")
    if "labels" in known:
        _check_labels(known["labels"], needs.num_labels)
    if "noise" in known:
        _check_noise(known["noise"], data)
    if "confidence" in known:
        _check_confidence(known["confidence"], data)
    return known


def future_inputs_of(schema: Schema, inputs: Any, lengths: list[int], name: str) -> list[np.ndarray]:
    """The standardised inputs of frames that are yet to be drawn."""
    given = None if inputs is None else Sequences.of(inputs, name, schema.input_columns)
    check_inputs(schema, given, name)
    if given is None:
        return [np.zeros((length, 0)) for length in lengths]
    if given.lengths != lengths:
        raise DataError(
            f"The {name} need one row for each step of each sequence: {lengths}, not {given.lengths}."
        )
    _check_complete(given)
    return [schema.input_scaling.apply(read(source, slice(0, lengths[0]))) for source in given.sources]


def check_inputs(schema: Schema, inputs: Sequences | None, name: str) -> None:
    if (width := inputs.width if inputs else 0) != schema.inputs:
        raise DataError(
            f"The model needs {schema.inputs or 'no'} columns of {name}, but was given {width or 'none'}."
        )


def _check_complete(sequences: Sequences) -> None:
    if survey(sequences).gaps.any():
        raise DataError(f"The {sequences.name} have missing cells; only the data may. Fill them in first.")


def _mismatch(values: Sequences, data: Sequences) -> str:
    if len(values.sources) != len(data.sources):
        return f"there are {len(values.sources)} sequences of them, and {len(data.sources)} of data"
    index = int(np.argmax(np.not_equal(values.lengths, data.lengths)))
    return f"sequence {index} has {values.lengths[index]} rows of them, and {data.lengths[index]} of data"


def _sequence_weights(weights: Any, data: Sequences) -> list[np.ndarray]:
    weights = list(weights) if np.iterable(weights) else [weights]
    if len(weights) != len(data.sources) or any(np.ndim(weight) for weight in weights):
        raise DataError(
            f"Frames of a sequence depend on each other, so give one weight for each of the "
            f"{len(data.sources)} sequences."
        )
    return [np.broadcast_to(weight, length) for weight, length in zip(weights, data.lengths, strict=True)]


def _check_labels(labels: Sequences, num_labels: int) -> None:
    for index, start, values in labels.chunks():
        if (wrong := ~(np.isin(values, np.arange(-1, num_labels)) | np.isnan(values))).any():
            frame = int(np.argmax(wrong))
            raise DataError(
                f"{labels.place(index, start + frame, 0)} is {values[frame, 0]:g}, but a label is a state "
                f"from 0 to {num_labels - 1}, or -1 or NaN for unknown."
            )


def _check_noise(noise: Sequences, data: Sequences) -> None:
    survey(noise, "positive")
    for index, start, values in data.chunks():
        variances = np.reshape(noise.sources[index][start : start + len(values)], (len(values), -1))
        if (unknown := np.isnan(variances) & ~np.isnan(values)).any():
            frame, column = np.argwhere(unknown)[0]
            raise DataError(f"The noise is missing for {data.place(index, start + frame, column)}.")


def _check_confidence(confidence: Sequences, data: Sequences) -> None:
    for index, start, values in data.chunks():
        scores = read(confidence.sources[index], slice(start, start + len(values)))
        seen = ~np.isnan(values).reshape(*scores.shape, -1).any(-1)
        if (wrong := (scores < 0) | np.isinf(scores) | (np.isnan(scores) & seen)).any():
            frame, point = np.argwhere(wrong)[0]
            raise DataError(
                f"{confidence.place(index, start + frame, point)} is {scores[frame, point]:g}, but a point that "
                "has a position needs a finite confidence of zero or more."
            )


@dataclasses.dataclass(frozen=True)
class _Repaired:
    """A source as it is read after repair; the user's array is never written to."""

    source: Source
    blanks: np.ndarray  # (cells, 2): frame, column
    noise: np.ndarray  # (period, features)

    def __len__(self) -> int:
        return length(self.source)

    def __getitem__(self, rows: Rows) -> np.ndarray:
        frames = numbers_of(rows, len(self))
        values = read(self.source, rows) + self.noise[frames % len(self.noise)]
        here = self.blanks[np.isin(self.blanks[:, 0], frames)]
        values[np.searchsorted(frames, here[:, 0]), here[:, 1]] = np.nan
        return values


def set_aside_outliers(sequences: Sequences, found: Survey, independent: bool) -> Sequences:
    """Blanks brief excursions far beyond the bulk of their column, with a warning."""
    low, high = _fences(found, _TAIL_OF_ROWS if independent else _TAIL)
    if np.all((found.low >= low) & (found.high <= high)):
        return sequences
    blanks = [np.zeros((0, 2), int) for _ in sequences.sources]
    for index, start, values in sequences.chunks():
        beyond = (values < low) | (values > high)
        sustained = scipy.ndimage.binary_opening(beyond, np.ones((_LONGEST_GLITCH + 1, 1)))
        blanks[index] = np.concatenate(
            [blanks[index], np.argwhere(beyond & ~sustained) + np.array([start, 0])]
        )
    if not (count := sum(map(len, blanks))):
        return sequences
    index = next(index for index, cells in enumerate(blanks) if len(cells))
    note(
        f"Set aside {count} gross outlier{'s' if count > 1 else ''} as missing while fitting, the first at "
        f"{sequences.place(index, *blanks[index][0])}. To fit such values too, use {called('keep_outliers')}."
    )
    silent = np.zeros((1, sequences.width))
    sources = [
        _Repaired(source, cells, silent) for source, cells in zip(sequences.sources, blanks, strict=True)
    ]
    return dataclasses.replace(sequences, sources=tuple(sources))


def dither_constants(sequences: Sequences, found: Survey) -> Sequences:
    """Adds a fixed, faint noise to the columns that never change, with a warning."""
    constant = found.low == found.high
    if not constant.any():
        return sequences
    spread = (found.high - found.low)[~constant].min(initial=np.inf) if not constant.all() else 1.0
    deviation = np.where(constant, np.maximum(_NOISE * spread, 1e-9 * np.abs(found.high)), 0)
    names = ", ".join(map(sequences.column, np.flatnonzero(constant).tolist()))
    note(
        f"Column {names} never changes, so it says nothing about the states. "
        f"It is modelled with noise of deviation {deviation.max():.2g}; better, leave it out."
    )
    period = min(4099, max(sequences.lengths))
    noise = np.random.default_rng(0).standard_normal((period, sequences.width)) * deviation
    sources = [_Repaired(source, np.zeros((0, 2), int), noise) for source in sequences.sources]
    return dataclasses.replace(sequences, sources=tuple(sources))


def _fences(found: Survey, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The values below and above which a cell of each column is an outlier."""
    ordered = np.sort(found.sample, axis=0)  # NaN sorts last
    counts = np.sum(~np.isnan(ordered), axis=0)
    tail = np.minimum(np.ceil(share * counts).astype(int), (counts - 1) // 2).clip(0)
    low, high = np.take_along_axis(ordered, np.stack([tail, counts - 1 - tail]), axis=0)
    # A column that is nearly always the same has no bulk to measure by.
    judged = (high > low) & (counts >= _FEWEST_CELLS)
    margin = _FENCE * (high - low)
    return np.where(judged, low - margin, -np.inf), np.where(judged, high + margin, np.inf)
