"""Data held as their non-zero cells, so that time and memory follow those rather than frames × features."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias, cast

import jax
import numpy as np
import scipy.sparse

from conjugax.data.batch import Cells
from conjugax.data.sequences import Sequences
from conjugax.data.survey import Support, Survey, check_values, gaps_of

Matrix: TypeAlias = scipy.sparse.csr_array


def compressed(sequences: Sequences) -> Sequences:
    """The same sequences as float64 CSR matrices that store each non-zero or missing cell once, and no other."""

    def compress(index: int) -> Matrix:
        if not scipy.sparse.issparse(source := sequences.sources[index]):
            return scipy.sparse.vstack([Matrix(values) for _, values in sequences.pieces_of(index)], "csr")
        matrix = Matrix(cast(Matrix, source).reshape(-1, sequences.width), dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    return dataclasses.replace(sequences, sources=tuple(map(compress, range(len(sequences.sources)))))


def matrices(sequences: Sequences) -> Sequence[Matrix]:
    """The sources of `compressed` sequences."""
    return cast(Sequence[Matrix], sequences.sources)


def without_gaps(parts: Sequence[Matrix]) -> Matrix:
    """The rows of `parts`, end to end, with zero in the missing cells."""
    matrix = scipy.sparse.vstack(parts, "csr")
    return Matrix((np.nan_to_num(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


def sparse_survey(sequences: Sequences, support: Support) -> Survey:
    """`survey`, of `compressed` sequences. It keeps no sample of frames."""
    width, total = sequences.width, sum(sequences.lengths)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    stored, counts, gaps, frames = np.zeros(width, int), np.full(width, total), [], 0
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
        gaps.append(gaps_of(lacking, width))
    zero = np.where(stored < total, 0, np.nan)
    nothing = np.zeros((0, width))
    return Survey(np.fmin(low, zero), np.fmax(high, zero), counts, frames, np.array(gaps), nothing, nothing)


def cells_of(parts: Sequence[Matrix], time: int, size: int, dtype: np.dtype) -> Cells:
    """`size` cells, padding included, of a batch with one of `parts` in each row."""
    # Column by column, so that a table with a row for each column is read in order.
    cells = scipy.sparse.vstack(parts, "csr").tocsc().tocoo()
    frames = np.concatenate([row * time + np.arange(part.shape[0]) for row, part in enumerate(parts)])
    arrays = (
        frames[cells.row].astype(np.int32),
        cells.col.astype(np.int32),
        np.nan_to_num(cells.data).astype(dtype),
        np.isnan(cells.data),
    )
    return Cells._make(jax.device_put(np.pad(array, (0, size - cells.nnz))) for array in arrays)
