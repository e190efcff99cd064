"""From whatever the user has to clean CSR arrays on the host.

SciPy's conversions trust their input, so indices are checked and values are cast before it sees
them. Nothing here writes to the caller's arrays.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jax_spgpu import _arguments, _dtypes
from jax_spgpu._native import MAX_COUNT

Shape = tuple[int, int]


class Csr(NamedTuple):
    """Contiguous, with int32 indices, sorted rows and no duplicates."""

    values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: Shape


def to_csr(source: Any, shape: Any, dtype: Any) -> Csr:
    if shape is not None:
        shape = _arguments.matrix_shape(shape)
    if hasattr(source, "to_scipy"):  # one of ours
        dtype = source.dtype if dtype is None else dtype
        source = source.to_scipy()

    values, structure = _read(source, shape)
    if shape not in (None, structure.shape):
        raise ValueError(f"shape is {shape}, but source has {structure.shape}; leave shape out")
    dtype = _choose_dtype(values.dtype, dtype)
    csr = structure.build(values.astype(_summing_dtype(values.dtype, dtype), copy=False)).tocsr()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    _arguments.check_count(csr.nnz, "source", "entries")
    return Csr(
        np.ascontiguousarray(csr.data, dtype),
        np.ascontiguousarray(csr.indices, np.int32),
        np.ascontiguousarray(csr.indptr, np.int32),
        structure.shape,
    )


class _Structure(NamedTuple):
    """Checked indices, and the SciPy class that takes them."""

    kind: type
    indices: tuple[Any, ...]
    shape: Shape

    def build(self, values: np.ndarray) -> Any:
        return self.kind((values, *self.indices), shape=self.shape)


_Parts = tuple[np.ndarray, _Structure]


def _choose_dtype(given: np.dtype, wanted: Any) -> np.dtype:
    if wanted is None:
        return _dtypes.floating(given, "source")
    if not (jnp.issubdtype(given, jnp.number) or given.kind == "b"):
        raise TypeError(f"source must hold numbers, got {given}")
    if _dtypes.is_complex(given) and not _dtypes.is_complex(wanted):
        raise TypeError(f"dtype {np.dtype(wanted)} would drop source's imaginary part; pass .real")
    # JAX narrows 64-bit types, with a warning, unless they are enabled.
    return jax.eval_shape(lambda: jnp.zeros((), _dtypes.supported(wanted, "dtype"))).dtype


def _summing_dtype(given: np.dtype, final: np.dtype) -> np.dtype:
    """Duplicates are added before any rounding, in a type that SciPy has."""
    wide = given if given.kind in "fc" and given.itemsize >= 4 else np.dtype("float64")
    return np.promote_types(wide, _dtypes.accumulator(final))


def _read(source: Any, shape: Shape | None) -> _Parts:
    if sp.issparse(source):
        return _read_scipy(source)
    if isinstance(source, tuple):
        return _read_tuple(source, shape)
    if type(source).__module__.startswith("jax.experimental.sparse"):
        return _read_jax(source)
    array = _arguments.host_array(source, "source", ndim=2)
    own_shape = _arguments.matrix_shape(array.shape)
    if array.size > MAX_COUNT:
        _arguments.check_count(int(np.count_nonzero(array)), "source", "entries")
    rows, cols = np.nonzero(array)
    return _triplets(array[rows, cols], rows, cols, own_shape)


def _read_tuple(source: tuple[Any, ...], shape: Shape | None) -> _Parts:
    match source:
        case (int() | np.integer(), int() | np.integer()):
            return _triplets([], [], [], _arguments.matrix_shape(source))
        case (values, indices, indptr):
            return _compressed(values, indices, indptr, shape)
        case (values, coords) if hasattr(coords, "__len__") and len(coords) == 2:
            return _triplets(values, coords[0], coords[1], shape)
    raise TypeError("a tuple source must be (values, (rows, cols)) or (values, indices, indptr)")


def _read_scipy(source: Any) -> _Parts:
    shape = _arguments.matrix_shape(source.shape)
    if source.format == "csr":
        return _compressed(source.data, source.indices, source.indptr, shape)
    if source.format == "csc":
        values, flipped = _compressed(source.data, source.indices, source.indptr, shape[::-1])
        return values, flipped._replace(kind=sp.csc_array, shape=shape)
    if source.format == "bsr":
        height, width = source.blocksize
        blocks = (shape[0] // height, shape[1] // width)
        used, grid = _compressed(source.data[:, 0, 0], source.indices, source.indptr, blocks)
        return source.data[: len(used)], grid._replace(kind=sp.bsr_array, shape=shape)
    coo = source.tocoo()
    return _triplets(coo.data, coo.row, coo.col, shape)


def _read_jax(source: Any) -> _Parts:
    from jax.experimental import sparse  # slow to import, and loaded already if it made `source`

    shape = _arguments.matrix_shape(source.shape)
    if isinstance(source, sparse.BCSR):
        return _compressed(source.data, source.indices, source.indptr, shape)
    if not isinstance(source, sparse.BCOO):
        raise TypeError(f"source is a {type(source).__name__}; convert it to BCOO or BCSR")
    with jax.ensure_compile_time_eval():
        flat = sparse.bcoo_update_layout(source, n_batch=0, n_dense=0)
    coords = _arguments.host_array(flat.indices, "source's indices", ndim=2)
    stored = (coords < shape).all(axis=1)  # BCOO pads with indices past the end
    rows, cols = coords[stored].T
    return _triplets(_arguments.host_array(flat.data, "source's values")[stored], rows, cols, shape)


def _triplets(values: Any, rows: Any, cols: Any, shape: Shape | None) -> _Parts:
    values = _arguments.host_array(values, "source's values")
    rows, cols = (
        _arguments.host_indices(rows, "source's rows"),
        _arguments.host_indices(cols, "source's columns"),
    )
    if not len(values) == len(rows) == len(cols):
        raise ValueError(
            f"source has {len(values)} values, {len(rows)} rows and {len(cols)} columns; "
            "give one of each for every entry"
        )
    shape = shape or _arguments.matrix_shape((_extent(rows), _extent(cols)))
    _arguments.check_range(rows, "source's rows", 0, shape[0])
    _arguments.check_range(cols, "source's columns", 0, shape[1])
    coords = (rows.astype(np.int32, copy=False), cols.astype(np.int32, copy=False))
    return values, _Structure(sp.coo_array, (coords,), shape)


def _compressed(values: Any, indices: Any, indptr: Any, shape: Shape | None) -> _Parts:
    values = _arguments.host_array(values, "source's values")
    indices, indptr = (
        _arguments.host_indices(indices, "source's indices"),
        _arguments.host_indices(indptr, "source's indptr"),
    )
    if len(values) != len(indices):
        raise ValueError(
            f"source has {len(values)} values and {len(indices)} indices; give as many of each"
        )
    rises = len(indptr) > 0 and indptr[0] == 0 and not (indptr[1:] < indptr[:-1]).any()
    if not rises or int(indptr[-1]) > len(indices):
        raise ValueError(
            f"source's indptr must start at 0, never fall, and end at {len(indices)} or less"
        )
    _arguments.check_count(int(indptr[-1]), "source", "entries")
    values, indices = values[: indptr[-1]], indices[: indptr[-1]]
    shape = shape or _arguments.matrix_shape((len(indptr) - 1, _extent(indices)))
    if len(indptr) != shape[0] + 1:
        raise ValueError(f"source's indptr must have length {shape[0] + 1}, got {len(indptr)}")
    _arguments.check_range(indices, "source's indices", 0, shape[1])
    narrow = (indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False))
    return values, _Structure(sp.csr_array, narrow, shape)


def _extent(indices: np.ndarray) -> int:
    if indices.size == 0:
        raise ValueError("source has no entries to tell its size by; pass shape")
    return max(int(indices.max()) + 1, 0)
