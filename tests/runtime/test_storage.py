"""Lazy arrays read what NumPy would, in this process and after they are sent to another."""

import collections
import dataclasses
import fractions
from pathlib import Path

import numpy as np
import pytest

from conjugax.data.batch import Gaps
from conjugax.data.batching import SpilledList
from conjugax.errors import FileError, JobError
from conjugax.io import Recording
from conjugax.runtime import hosts, storage
from conjugax.runtime.storage import LazyArray, SpillStore, column_view, loaded, row_view

ARRAY = np.arange(11 * 3 * 2, dtype=np.float32).reshape(11, 3, 2)
INDICES = [
    *(0, -1, np.int64(4), slice(None), slice(2, 50), slice(5, 2), slice(1, None, 3), slice(None, None, -2)),
    *([3, 0, -2], np.array([[1, 2], [0, -1]]), np.zeros(0, int), np.arange(7) % 2 == 0, ...),
    *(np.s_[:, [2, 0]], np.s_[1:4, 0, 1], np.s_[..., 0], np.s_[[0, 1], [1, 2]], np.s_[:, None]),
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_a_view_of_a_spilled_array_is_indexed_like_the_array(index, monkeypatch):
    monkeypatch.setattr(storage, "_CHUNK_CELLS", 20)
    _, lazy = SpillStore(0).keep([ARRAY + 1, np.asfortranarray(ARRAY)])
    np.testing.assert_array_equal(row_view(lazy, 2, 9)[index], ARRAY[2:9][index], strict=True)


def test_views_of_views():
    lazy = SpillStore(0).keep(ARRAY)
    np.testing.assert_array_equal(row_view(lazy, 2, 9).unstack()[3], ARRAY[5])
    columns = column_view(column_view(lazy.reshape(11, -1), [5, 1, 3]), [2, 0])
    np.testing.assert_array_equal(columns, ARRAY.reshape(11, 6)[:, [3, 5]])
    with pytest.raises(IndexError):
        row_view(lazy, 2, 9)[7]


def test_a_store_holds_only_what_it_has_room_for(tmp_path):
    kept = SpillStore(1.5 * ARRAY.nbytes).keep({"a": ARRAY, "b": [ARRAY, "text"], "c": ARRAY[:2]})
    assert kept["a"] is ARRAY and isinstance(kept["b"][0], LazyArray) and isinstance(kept["c"], np.ndarray)
    np.testing.assert_equal(loaded(kept)["b"], [ARRAY, "text"])
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="cannot keep there"):
        SpillStore(0, tmp_path / "file").keep(ARRAY)


def test_a_spilled_list_gives_its_trees_back():
    trees = [{"states": ARRAY + number, "count": np.float32(number)} for number in range(3)]
    spilled = SpilledList(1.5 * ARRAY.nbytes, trees)
    assert spilled[0] is trees[0] and spilled[-1] is not trees[-1]
    for found, tree in zip(spilled, trees, strict=True):
        np.testing.assert_equal({name: np.asarray(leaf) for name, leaf in found.items()}, tree)


def sent(value):
    return hosts._decoded(hosts._encoded(value))


def test_values_keep_their_types_between_processes(tmp_path):
    plain = [None, True, "a", (1, [2.5]), {3: Path("x")}, collections.Counter([4, 4]), Gaps(1), np.int16(2)]
    assert repr(sent(plain)) == repr(plain)

    recording = Recording("m1", ("a", "b", "c"), ARRAY)
    received = sent(SpillStore(0, tmp_path, "arrays").keep(recording))
    assert isinstance(received.positions, LazyArray)
    np.testing.assert_equal(dataclasses.asdict(loaded(received)), dataclasses.asdict(recording))


def test_only_this_package_s_records_are_built_from_a_message():
    with pytest.raises(TypeError, match="Fraction cannot be sent"):
        sent(fractions.Fraction(1))
    for module, name in [(b"fractions", b"Fraction"), (b"conjugax.runtime.storage", b"SpillStore")]:
        with pytest.raises(JobError, match="same version"):
            hosts._decoded(b'{"record": ["%s", "%s", []]}\n' % (module, name))
