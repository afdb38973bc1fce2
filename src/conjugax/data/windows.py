"""Parts of a data set: an even sample to initialise on, and the minibatches of stochastic methods."""

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from conjugax.data.batching import Layout, Piece, Plan, padded_length
from conjugax.data.dataset import Dataset

_SAMPLE_WINDOW = 256


class Windows(Sequence[Piece]):
    """Sequences cut evenly into windows, which are made when they are asked for, since there may be millions."""

    def __init__(self, lengths: Sequence[int], window: int, context: tuple[int, int] = (0, 0)) -> None:
        self._lengths, self._context = lengths, context
        self._firsts = [0, *itertools.accumulate(math.ceil(length / window) for length in lengths)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: Any) -> Any:
        index = bisect.bisect_right(self._firsts, number) - 1
        length, first = self._lengths[index], self._firsts[index]
        step, place = length / (self._firsts[index + 1] - first), int(number) - first
        return Piece.around(index, round(place * step), round((place + 1) * step), length, self._context)


@dataclasses.dataclass(frozen=True)
class Among(Sequence[Piece]):
    """Some of the pieces."""

    pieces: Sequence[Piece]
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        return self.pieces[self.numbers[index]]


def subsample(data: Dataset, frames: int, rng: np.random.Generator) -> Dataset:
    """About `frames` frames, spread evenly over the data: the same whatever the budget and the processes."""
    return _sampled(dataclasses.replace(data, plan=Plan(data.plan.memory)), frames, rng).at_hand()


def _sampled(data: Dataset, frames: int, rng: np.random.Generator) -> Dataset:
    if data.num_frames <= frames:
        return data
    if data.independent:
        return data.select(_rows(data, rng.choice(data.num_frames, frames, replace=False)))
    windows = Windows(data.sequences.lengths, _SAMPLE_WINDOW)
    count = math.ceil(len(windows) * frames / data.num_frames)
    # One from each stratum, so that no recording or period is passed over by chance.
    return data.select(
        [windows[rng.choice(stratum)] for stratum in np.array_split(np.arange(len(windows)), count)]
    )


def minibatches(
    data: Dataset, frames: int, window: int | None, buffer: int, rng: np.random.Generator
) -> Iterator[tuple[Dataset, float]]:
    """One epoch in random order: batches of about `frames` frames, each with the factor that scales it to all.

    Sequences longer than `window` are cut into windows, each read with `buffer` frames of context on both sides.
    """
    count = math.ceil(data.num_frames / frames)
    lengths = data.sequences.lengths
    if data.independent:
        numbers = np.array_split(rng.permutation(data.num_frames), count)
        group_of: Callable[[np.ndarray], Sequence[Piece]] = functools.partial(_rows, data)
    else:
        windows = Windows(lengths, window or max(lengths), (buffer, buffer))
        numbers = np.array_split(rng.permutation(len(windows)), min(count, len(windows)))
        group_of = functools.partial(Among, windows)
    rows, longest, windowed = 1, 1, False
    for group in map(list, map(group_of, numbers)):
        rows, longest = max(rows, sum(map(data.reads, group))), max(longest, *(piece.size for piece in group))
        windowed = windowed or any(any(piece.margins) for piece in group)
    # A process's part of a minibatch varies by chance, and should not bring a new shape in every epoch.
    rows += -rows % (data.plan.devices if data.own is None else 4 * data.plan.devices)
    shape = rows, padded_length(longest)
    gaps = data.gaps(data.pieces, shape[1])
    for group in map(list, map(group_of, numbers)):
        layout = Layout(list(filter(data.reads, group)), shape, gaps, windowed)
        # Every piece is in one group, so scaling by their number is unbiased whatever their sizes.
        yield dataclasses.replace(data, arrangement=[layout]), float(len(numbers))


def cut(data: Dataset, window: int, before: int, after: int) -> Dataset:
    """The data as windows with some context on each side or, if its rows are independent, as single rows."""
    lengths = data.sequences.lengths
    return data.select(Windows(lengths, 1) if data.independent else Windows(lengths, window, (before, after)))


def _rows(data: Dataset, chosen: np.ndarray) -> list[Piece]:
    """The pieces that hold the chosen rows, counted through all the sequences."""
    starts = np.cumsum([0, *data.sequences.lengths])
    chosen = np.sort(chosen)
    parts = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    return [Piece(index, rows - starts[index]) for index, rows in enumerate(parts) if len(rows)]
