import numpy as np
import pytest

from conjugax.data.minibatches import cut, hold_out
from conjugax.data.prepare import for_training
from conjugax.data.schema import Needs


def parted(sequences, weights=None):
    data = cut(for_training(Needs(), sequences, {"weights": weights}), 32, 2, 0)
    return hold_out(data, 0.05, np.random.default_rng(0))


@pytest.mark.parametrize("flaw", ["missing", "weightless", "all the weight"])
def test_nothing_is_held_out_if_either_part_would_have_nothing_to_score(flaw):
    sequences = list(np.ones((20, 30, 2)))
    (piece,) = parted(sequences)[1].pieces
    held = np.arange(20) == piece.sequence
    if flaw == "missing":
        sequences[piece.sequence][:] = np.nan

    kept, left = parted(sequences, {"weightless": 1.0 * ~held, "all the weight": 1.0 * held}.get(flaw))

    assert left is None and len(kept.pieces) == 20
