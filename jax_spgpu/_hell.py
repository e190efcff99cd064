"""Packed HELL, the fast format. csrc/layout.h defines it and csrc/analysis builds it."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jax_spgpu import _native
from jax_spgpu._layout import Fingerprint, Layout, Walk
from jax_spgpu._matrix import Matrix
from jax_spgpu._primitives.slots import relayout
from jax_spgpu._sources import Csr, to_csr


@jax.tree_util.register_dataclass
class HELL(Matrix):
    """A sparse matrix of any pattern, with results that repeat bit for bit. `hell` builds one."""

    @classmethod
    def _rebuild(cls, state: dict[str, Any]) -> "HELL":
        arrays = (state["values"], state["indices"], state["indptr"])
        return hell(arrays, state["shape"], state["dtype"])


def hell(source: Any, shape: tuple[int, int] | None = None, dtype: DTypeLike | None = None) -> HELL:
    """Analyses a pattern once, on the host, and puts the matrix on the default device.

    Args:
        source: A SciPy sparse matrix, a dense array, `(values, (rows, cols))`,
            `(values, indices, indptr)`, a `BCOO` or `BCSR`, or one of our matrices. Entries may be
            in any order. Duplicates are summed, and stored zeros are kept.
        shape: For the tuple forms, where the largest indices do not tell it.
        dtype: By default the source's, with integers and booleans as the default float.
    """
    csr = to_csr(source, shape, dtype)
    packed, pattern, walks = analyse(csr)
    fingerprint = Fingerprint.of_csr(csr.shape[1], csr.indptr, csr.indices)
    layout = Layout(csr.shape, len(csr.values), len(packed), walks, fingerprint=fingerprint)
    return HELL._from_host(packed, pattern, layout)


class Analysis(NamedTuple):
    """A matrix's leaves, still on the host, and their description."""

    packed: np.ndarray
    pattern: tuple[np.ndarray, ...]
    walks: tuple[Walk, ...]


def analyse(csr: Csr, is_sorted: bool = True) -> Analysis:
    """Unsorted rows keep their order, but may get wider offsets."""
    as_bytes = csr.values.view(np.uint8), csr.values.itemsize
    packed, *directions = _native.cpu.analyse_hell(
        csr.shape[1], csr.indptr, csr.indices, *as_bytes, is_sorted
    )
    descriptions, pattern = zip(*directions, strict=True)
    return Analysis(packed.view(csr.values.dtype), pattern, tuple(map(Walk._make, descriptions)))


def laid_forward(A: HELL) -> HELL:
    """`A`, at full speed for `A @ x`. A transpose gets a copy of the values, and serves no more."""
    if not A.transposed:
        return A
    description, slots = _native.cpu.describe_unmapped(A.layout.walks[1].sizes)
    layout, pattern = Layout(A.shape, A.nnz, slots, (Walk(*description),)), A.pattern[1:]
    packed = relayout(A.values, pattern, layout=layout, direction=0, to_packed=True)
    return HELL(packed, pattern, layout)
