"""The static side of a sparsity pattern. Only the native code reads the arrays it describes."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jax_spgpu import _native

Pattern = tuple[Array, ...]
"""A pattern's int32 arrays, one for each walk of its layout."""


class Walk(NamedTuple):
    """One direction in which the kernels can go through a matrix."""

    sizes: tuple[int, ...]  # `Sizes` in csrc/layout.h
    words: int  # the length of its pattern array
    listed_columns: int  # the rows of a dense operand that the kernels copy into another order
    workspace_rows: int  # what a product needs beside its result


class Fingerprint(NamedTuple):
    """What tracing may know of a pattern's coordinates. It is the same in every format."""

    forward: int  # a 64-bit hash of the coordinates
    transposed: int  # that of the transpose
    has_diagonal: bool  # every entry of the main diagonal is stored

    @classmethod
    def of_csr(cls, columns: int, indptr: np.ndarray, indices: np.ndarray) -> "Fingerprint":
        return cls(*_native.cpu.fingerprint(columns, indptr, indices))

    def oriented(self, transposed: bool) -> int:
        return self.transposed if transposed else self.forward


class Layout(NamedTuple):
    """Describes a matrix as it was built, whether or not it has been transposed since."""

    shape: tuple[int, int]
    nnz: int
    slots: int
    walks: tuple[Walk, ...]  # by rows, then for HELL by columns
    row_slots: int | None = None  # the k of `ELL.from_rows`
    fingerprint: Fingerprint | None = None  # none for `ELL.from_rows`, whose indices may change

    @property
    def is_from_rows(self) -> bool:
        return self.row_slots is not None

    def oriented(self, transposed: bool) -> tuple[int, int]:
        return self.shape[::-1] if transposed else self.shape
