import numpy as np
import pytest
import scipy.sparse

from conjugax.data import dataset
from conjugax.data.minibatches import minibatches
from conjugax.data.prepare import for_training
from conjugax.data.schema import Needs

DENSE = Needs("count", independent=True)
SPARSE = DENSE._replace(sparse=True)


@pytest.fixture
def counts():
    counts = np.random.default_rng(0).poisson(0.4, (40, 12)).astype(float)
    counts[:, 3] += 1
    counts[:, 5] = counts[9, 6:] = 0
    counts[[2, 2, 30], [0, 7, 1]] = counts[11] = np.nan
    return counts


def densified(batch, width):
    frames, columns, values, missing = map(np.asarray, batch.cells)
    dense = np.zeros((batch.weights.size, width))
    np.add.at(dense, (frames, columns), np.where(missing, np.nan, values))
    return dense.reshape(*batch.shape, width)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_matrix, scipy.sparse.dok_array])
def test_cells_and_survey_are_those_of_the_dense_data(form, counts, monkeypatch):
    monkeypatch.setattr(dataset, "_BATCH_CELLS", 64)
    parts = [counts[:33], counts[33:38], counts[38:]]
    data, dense = for_training(SPARSE, list(map(form, parts)), {}), for_training(DENSE, parts, {})
    assert len(data.specs) > 1
    np.testing.assert_equal(data.join(densified(batch, 12) for batch in data), parts)
    np.testing.assert_equal(data.survey[:5], dense.survey[:5])
    np.testing.assert_allclose(data.schema.mean_count, dense.schema.mean_count)
    assert data.schema.trials == dense.schema.trials


def test_repeated_entries_add_and_the_users_matrix_is_untouched():
    matrix = scipy.sparse.csr_array(([0.5, 0, 1.5, 4], [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    (batch,) = for_training(SPARSE, matrix, {})
    assert densified(batch, 3)[0, :2].tolist() == [[0, 0, 2], [0, 4, 0]]
    assert matrix.data.tolist() == [0.5, 0, 1.5, 4]


def test_a_table_too_large_to_be_dense():
    size, rng = 300_000, np.random.default_rng(0)  # 720 GB as float64
    matrix = scipy.sparse.coo_array((np.ones(size), rng.integers(size, size=(2, size))), (size, size))
    data = for_training(SPARSE, matrix, {"weights": np.ones(size)})
    assert data.log_jacobian == 0
    for batches in (data, [batch for (batch,), _ in minibatches(data, 50_000, None, 0, rng)]):
        assert sum(np.asarray(batch.cells.values).sum() for batch in batches) == size
        assert sum(len(batch.cells.values) for batch in batches) < 1.5 * size
