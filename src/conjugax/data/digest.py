"""Digests by which a fit knows its data and settings again, however they are batched or shared."""

import hashlib
from typing import Any

import jax
import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.sparse import matrices
from conjugax.runtime import hosts


def digest_of(tree: Any) -> str:
    """That of a pytree of data sets, arrays and plain values. It is collective if a data set is shared."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Dataset):
            own = [_of_sequence(leaf, index) for index in leaf.own or range(len(leaf.sequences.sources))]
            everyone = [own] if leaf.own is None else hosts.gather(own)
            digest.update(repr([leaf.dtype, *(each for part in everyone for each in part)]).encode())
        else:
            digest.update(np.asarray(leaf).tobytes() if hasattr(leaf, "shape") else repr(leaf).encode())
    return digest.hexdigest()


def _of_sequence(data: Dataset, index: int) -> str:
    names = sorted(data.covariates)
    digest, dense = hashlib.sha256(repr(names).encode()), [data.covariates[name] for name in names]
    if data.sparse:
        matrix = matrices(data.sequences)[index]
        for array in (matrix.data, matrix.indices, matrix.indptr):
            digest.update(array.astype(float).data)
    for sequences in dense if data.sparse else [data.sequences, *dense]:
        for _, frames in sequences.pieces_of(index):
            digest.update(np.ascontiguousarray(frames).data)
    return digest.hexdigest()
