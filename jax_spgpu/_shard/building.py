"""From a source on the host to a sharded matrix. Each process works on its own shards alone."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jax_spgpu import _arguments, _dtypes, _native
from jax_spgpu._hell import HELL, analyse
from jax_spgpu._layout import Layout, Walk
from jax_spgpu._shard import planning
from jax_spgpu._shard.devices import Axis
from jax_spgpu._shard.matrix import Sharded
from jax_spgpu._shard.padding import part_shape
from jax_spgpu._shard.rounds import Round
from jax_spgpu._shard.storage import Halo, Plan, with_fillers
from jax_spgpu._sources import Csr, to_csr


def shard(
    A: Any,
    mesh: Mesh,
    axis_name: str,
    *,
    shape: tuple[int, int] | None = None,
    dtype: DTypeLike | None = None,
) -> Sharded:
    """Splits the rows of a matrix into equal blocks over one axis of a mesh.

    Each block goes from the host straight to its devices. Call this outside `jit`, and with
    several processes, in all of them together.

    Args:
        A: Anything that `hell` takes. Or a function, so that no host needs the whole matrix: it
            gets a slice of rows, once for each block of this process, and returns those rows
            with their global column numbers, as anything that `hell` takes.
        mesh: Its axes may be automatic or explicit. The matrix is replicated over the others.
        axis_name: The axis that the rows are split over.
        shape: That of the whole matrix. A function needs it.
        dtype: As for `hell`.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}")
    _arguments.check_choice(axis_name, "axis_name", mesh.axis_names)
    if callable(A) and not hasattr(A, "shape"):
        shape = _arguments.matrix_shape(shape)
        read = partial(_read_rows, A, shape[1], dtype)
    else:
        whole = to_csr(A, shape, dtype)
        shape, read = whole.shape, partial(_rows_of, whole)
    with jax.set_mesh(mesh):
        return _build(Axis(mesh, axis_name), shape, read)


def _read_rows(function: Callable[[slice], Any], columns: int, dtype: Any, rows: slice) -> Csr:
    block, wanted = function(rows), (rows.stop - rows.start, columns)
    if getattr(block, "shape", wanted) != wanted:
        raise ValueError(f"A must return shape {wanted} for {rows}, got {block.shape}")
    return to_csr(block, wanted, dtype)


def _rows_of(csr: Csr, rows: slice) -> Csr:
    indptr = csr.indptr[rows.start : rows.stop + 1]
    entries, shape = slice(indptr[0], indptr[-1]), (len(indptr) - 1, csr.shape[1])
    return Csr(csr.values[entries], csr.indices[entries], indptr - indptr[0], shape)


def _build(axis: Axis, shape: tuple[int, int], read: Callable[[slice], Csr]) -> Sharded:
    height, width = parts = part_shape(shape, axis.size)
    _arguments.check_count(max(parts) * axis.size, "the padded shape", "rows or columns")
    locals_, outers, positions = {}, {}, {}
    for i in axis.own_shards():
        block = read(slice(min(i * height, shape[0]), min((i + 1) * height, shape[0])))
        locals_[i], outers[i], positions[i] = _separate(block, i * width, parts)
    _check_dtypes(axis, locals_)

    counts = axis.share({i: (len(locals_[i].values), len(positions[i])) for i in locals_})
    entries = counts.sum(1, dtype=np.int64)
    value_rounds, spans = planning.plan_values(axis, entries)
    halo = None
    halo_rounds: tuple[Round, ...] | None = ()
    if most_outer := int(counts[:, 1].max()):
        halo_rounds, sent, outers = planning.plan_halo(axis, width, outers)
        rows = {i: np.flatnonzero(np.diff(csr.indptr)) for i, csr in outers.items()}
        most_rows = int(axis.share({i: len(rows[i]) for i in rows}).max())
        halo = Halo(
            _alike(
                axis, {i: _only_rows(outers[i], rows[i], most_rows) for i in rows}, is_sorted=False
            ),
            axis.join({i: with_fillers(rows[i], most_rows) for i in rows}),
            axis.join({i: with_fillers(positions[i], most_outer) for i in rows}),
            sent,
        )
    plan = Plan(
        axis,
        shape,
        parts,
        int(entries.sum()),
        halo_rounds,
        value_rounds,
    )
    return Sharded(_alike(axis, locals_), halo, spans, plan)


def _separate(block: Csr, first: int, shape: tuple[int, int]) -> tuple[Csr, Csr, np.ndarray]:
    """The entries in the shard's own columns, the others, and the positions of those."""
    is_local = (block.indices >= first) & (block.indices < first + shape[1])
    positions = np.flatnonzero(~is_local)
    indptr = np.pad(block.indptr, (0, shape[0] - block.shape[0]), "edge")
    outer_indptr = np.searchsorted(positions, indptr).astype(np.int32)
    local = Csr(
        block.values[is_local], block.indices[is_local] - first, indptr - outer_indptr, shape
    )
    outer = Csr(block.values[positions], block.indices[positions], outer_indptr, block.shape)
    return local, outer, positions


def _only_rows(csr: Csr, rows: np.ndarray, height: int) -> Csr:
    """For rows that hold all entries. Empty ones follow them."""
    indptr = np.full(height + 1, len(csr.values), np.int32)
    indptr[: len(rows)] = csr.indptr[rows]
    return csr._replace(indptr=indptr, shape=(height, csr.shape[1]))


def _check_dtypes(axis: Axis, blocks: Mapping[int, Csr]) -> None:
    codes = axis.share({i: _dtypes.SUPPORTED.index(csr.values.dtype) for i, csr in blocks.items()})
    if len(dtypes := [_dtypes.SUPPORTED[code].name for code in np.unique(codes)]) > 1:
        raise TypeError(f"A's blocks of rows have the types {', '.join(dtypes)}; pass dtype")


def _alike(axis: Axis, blocks: Mapping[int, Csr], is_sorted: bool = True) -> HELL:
    """The blocks as HELL matrices of one layout, with their leaves end to end."""
    analyses = {i: analyse(csr, is_sorted) for i, csr in blocks.items()}
    walks, pattern = [], []
    for direction in 0, 1:
        sizes = {i: analysis.walks[direction].sizes for i, analysis in analyses.items()}
        description, nnz, slots = _native.cpu.describe_common(axis.share(sizes).tolist())
        walk = Walk(*description)
        words = {
            i: _native.cpu.widen_words(analysis.pattern[direction], sizes[i], walk.sizes)
            for i, analysis in analyses.items()
        }
        walks.append(walk)
        pattern.append(axis.join(words))
    packed = axis.join(
        {i: np.pad(a.packed, (0, slots - len(a.packed))) for i, a in analyses.items()}
    )
    shape = next(iter(blocks.values())).shape
    return HELL(packed, tuple(pattern), Layout(shape, nnz, slots, tuple(walks)))
