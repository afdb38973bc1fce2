"""Batches, windows and minibatches hold each frame once. A frame's value is its number, which shows that."""

import numpy as np
import pytest

from conjugax.data import dataset
from conjugax.data.batching import padded_length
from conjugax.data.minibatches import minibatches, subsample
from conjugax.data.prepare import for_training
from conjugax.data.schema import Needs


def numbered(lengths, independent=False):
    parts = np.split(np.arange(sum(lengths), dtype=np.float32), np.cumsum(lengths)[:-1])
    return parts, for_training(Needs(independent=independent), parts, {})


def counted(batches):
    return np.sort(np.concatenate([np.asarray(b.values)[np.asarray(b.weights) > 0, 0] for b in batches]))


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_batches_hold_each_frame_once_and_join_again(seed, independent, monkeypatch):
    monkeypatch.setattr(dataset, "_BATCH_FRAMES", 256)
    parts, data = numbered(np.random.default_rng(seed).integers(1, 700, 12), independent)
    np.testing.assert_array_equal(counted(data), np.concatenate(parts))
    np.testing.assert_equal(data.join(np.asarray(batch.values)[..., 0] for batch in data), parts)
    pieces = [data.frames(piece) for piece in data.pieces]
    np.testing.assert_equal(data.unpad(data.pad(pieces)), pieces)


def test_very_unequal_lengths_make_few_shapes_and_little_padding():
    lengths = [100_000, *np.random.default_rng(0).integers(1, 2000, 300)]
    shapes = [spec.shape for spec in numbered(lengths)[1].specs]
    assert len(set(shapes)) <= 7
    assert sum(rows * time for rows, time in shapes) < 1.5 * sum(lengths)


def test_padded_lengths_are_few_and_close():
    lengths = np.arange(1, 2**15)
    padded = np.array([padded_length(int(length)) for length in lengths])
    assert np.all((lengths <= padded) & (padded <= np.maximum(lengths + 7, 1.25 * lengths)))
    assert len(set(padded)) < 100


@pytest.mark.parametrize(("independent", "window"), [(True, None), (False, None), (False, 30)])
def test_an_epoch_counts_each_frame_once(independent, window):
    parts, data = numbered([200, 3, 91, 1], independent)
    epoch = list(minibatches(data, 64, window, 5, np.random.default_rng(0)))
    np.testing.assert_array_equal(counted(batch for (batch,), _ in epoch), np.concatenate(parts))
    assert {scale for _, scale in epoch} == {len(epoch)}
    assert len({batch.shape for (batch,), _ in epoch}) == 1


def test_windows_have_buffers_that_stay_within_their_sequence():
    _, data = numbered([90, 10])
    ((batch,), _), *_ = minibatches(data, 100, 30, 5, np.random.default_rng(0))
    rows = zip(np.asarray(batch.values)[..., 0], np.asarray(batch.lengths), strict=True)
    assert sorted((row[0], row[length - 1]) for row, length in rows) == [
        (0, 34),
        (25, 64),
        (55, 89),
        (90, 99),
    ]
    assert batch.windowed


def test_a_sample_is_spread_over_all_the_data():
    frames = counted(subsample(numbered([20_000, 20_000])[1], 4000, np.random.default_rng(0)))
    assert len(set(frames)) == len(frames) == pytest.approx(4000, rel=0.1)
    assert np.histogram(frames, 8, (0, 40_000))[0].min() > 200


def test_gaps_padding_and_covariates_reach_the_batch():
    y = np.ones((5, 3), np.float32)
    y[1] = y[3, :2] = np.nan
    labels = [[0, np.nan, 1, -1, 1], [1, 0]]
    (batch,) = for_training(Needs(num_labels=2), [y, y[:2]], {"weights": [2, 3], "labels": labels})
    assert np.asarray(batch.observed).sum(-1)[:, :6].tolist() == [[3, 0, 3, 1, 3, 0], [3, 0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(batch.values, batch.observed)
    assert np.asarray(batch.weights)[:, :6].tolist() == [[2, 2, 2, 2, 2, 0], [3, 3, 0, 0, 0, 0]]
    assert np.asarray(batch.labels)[0, :6].tolist() == [0, -1, 1, -1, 1, -1]
    assert batch.gaps.frames >= 2
    assert batch.gaps.width == 2
