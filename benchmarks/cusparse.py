"""cuSPARSE called directly: preprocessed, and replayed from a CUDA graph. It needs CuPy."""

from ctypes import byref, c_int64, c_size_t
from typing import Any

import cupy
import numpy as np

from benchmarks.nvidia import cusparse as library
from benchmarks.nvidia import time_graph
from benchmarks.timing import Problem

# Values of cuSPARSE's enumerations.
NON_TRANSPOSE, INDEX_32, BASE_ZERO = 0, 2, 0
CSR_ALG1, CSR_ALG2, SELL_ALG1 = 2, 3, 5
DATA_TYPES = {"float32": 0, "float64": 1}

SLICE = 32
SORTING_WINDOWS = (1, 256, 2**31 - 1)  # rows unsorted, sorted in windows, and all sorted
# Past either of these, sliced ELL is many times slower than CSR, and is not timed.
MOST_SLICE_PADDING = 4  # slots an entry
LONGEST_SLICE = 5000


call, create = library.call, library.create


def time_product(
    problem: Problem, kind: str, arguments: tuple[Any, ...], algorithm: int, order: Any = None
) -> float:
    """`order` lists the rows of a sorted matrix. Putting the result back in order is not timed."""
    data_type = DATA_TYPES[problem.x.dtype.name]
    sizes = map(c_int64, (*problem.matrix.shape, problem.matrix.nnz))
    matrix = create(kind, *sizes, *arguments, INDEX_32, INDEX_32, BASE_ZERO, data_type)
    x = cupy.asarray(problem.x)
    arrays = [x, *(cupy.zeros(problem.matrix.shape[0], x.dtype) for _ in range(2))]
    vectors = [create("DnVec", c_int64(len(array)), array, data_type) for array in arrays]
    alpha, beta = map(np.ctypeslib.as_ctypes_type(x.dtype), (1, 0))
    handle, stream = library.handle

    def spmv(stage: str, source: int, target: int, last: Any) -> None:
        operands = (byref(alpha), matrix, vectors[source], byref(beta), vectors[target])
        call(f"SpMV{stage}", handle, NON_TRANSPOSE, *operands, data_type, algorithm, last)

    size = c_size_t()
    spmv("_bufferSize", 0, 1, byref(size))
    workspace = cupy.empty(size.value + 1, np.uint8)
    cupy.cuda.Device().synchronize()
    spmv("_preprocess", 0, 1, workspace)
    spmv("", 0, 1, workspace)
    stream.synchronize()
    problem.check((arrays[1] if order is None else arrays[1][order.argsort()]).get(), "cuSPARSE")

    def link(index: int) -> None:
        source = 2 - index % 2 if index and problem.square else 0
        spmv("", source, 1 + index % 2, workspace)

    time = time_graph(stream, link, problem.chain)
    for vector in vectors:
        call("DestroyDnVec", vector)
    call("DestroySpMat", matrix)
    return time


def sliced_ell(problem: Problem, csr: tuple[Any, ...], window: int) -> float | None:
    indptr, indices, values = csr
    lengths = cupy.diff(indptr).astype(np.int64)
    rows = cupy.arange(len(lengths))
    order = cupy.argsort((rows // window << 32) - lengths)
    padded = cupy.zeros(-(-len(rows) // SLICE) * SLICE, np.int64)
    padded[: len(rows)] = lengths[order]
    offsets = cupy.zeros(len(padded) // SLICE + 1, np.int64)
    offsets[1:] = (padded.reshape(-1, SLICE).max(1) * SLICE).cumsum()
    slots = int(offsets[-1])
    if slots > min(MOST_SLICE_PADDING * len(values), 2**31 - 1) or lengths.max() > LONGEST_SLICE:
        return None

    entries = cupy.arange(len(values), dtype=np.int32)
    row = cupy.searchsorted(indptr, entries, side="right") - 1
    seat = order.argsort()[row]
    slot = offsets[seat // SLICE] + (entries - indptr[row]) * SLICE + seat % SLICE
    columns, packed = cupy.full(slots, -1, np.int32), cupy.zeros(slots, values.dtype)
    columns[slot], packed[slot] = indices, values
    arguments = (c_int64(slots), c_int64(SLICE), offsets.astype(np.int32), columns, packed)
    return time_product(problem, "SlicedEll", arguments, SELL_ALG1, order)


def cusparse(problem: Problem) -> dict[str, float]:
    matrix = problem.matrix
    csr = tuple(map(cupy.asarray, (matrix.indptr, matrix.indices, matrix.data)))
    times = {
        "cuSPARSE CSR": min(time_product(problem, "Csr", csr, a) for a in (CSR_ALG1, CSR_ALG2))
    }
    if sliced := [t for w in SORTING_WINDOWS if (t := sliced_ell(problem, csr, w))]:
        times["cuSPARSE SELL"] = min(sliced)
    cupy.get_default_memory_pool().free_all_blocks()
    return times
