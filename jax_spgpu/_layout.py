"""The static side of a sparsity pattern. Only the native code reads the arrays it describes."""

from typing import NamedTuple

from jax import Array

Pattern = tuple[Array, ...]
"""A pattern's int32 arrays, one for each walk of its layout."""


class Walk(NamedTuple):
    """One direction in which the kernels can go through a matrix."""

    sizes: tuple[int, ...]  # `Sizes` in csrc/layout.h
    words: int  # the length of its pattern array
    workspace_rows: int  # what a product needs beside its result


class Layout(NamedTuple):
    """Describes a matrix as it was built, whether or not it has been transposed since."""

    shape: tuple[int, int]
    nnz: int
    slots: int
    walks: tuple[Walk, ...]  # by rows, then for HELL by columns
    row_slots: int | None = None  # the k of `ELL.from_rows`

    def oriented(self, transposed: bool) -> tuple[int, int]:
        return self.shape[::-1] if transposed else self.shape
