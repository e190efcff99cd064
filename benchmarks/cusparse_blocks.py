"""cuSPARSE's SpMM, SDDMM and transposed product in float32, each in its fastest form."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from ctypes import byref, c_float, c_int64, c_size_t
from typing import Any

import cupy
import jax
import numpy as np
import scipy.sparse as sp
from jax import Array

from benchmarks.cusparse import BASE_ZERO, CSR_ALG1, CSR_ALG2, INDEX_32, call, create, library
from benchmarks.nvidia import time_graph
from benchmarks.timing import check_agreement, seconds

# Values of cuSPARSE's enumerations.
PLAIN, TRANSPOSED, FLOAT32 = 0, 1, 0
ORDERS = {"C": 2, "F": 1}
SPMM_ALGORITHMS = (4, 6, 12)

ONE, ZERO = c_float(1), c_float(0)

Form = tuple[Any, tuple[Any, ...]]
"""The array that gets the result, and a routine's arguments between its handle and workspace."""


class Cusparse:
    """One matrix in CSR. Each method checks the result, and returns the microseconds of a call."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self._shape = matrix.shape
        self._arrays = [cupy.asarray(a) for a in (matrix.indptr, matrix.indices, matrix.data)]
        self._created = ExitStack()

    def spmm(self, x: Array, expected: Array, links: int) -> float:
        def forms() -> Iterator[Form]:
            for order in ORDERS:
                y = cupy.zeros(expected.shape, np.float32, order)
                source, target = self._block(x, order), self._block(y, order)
                for algorithm in SPMM_ALGORITHMS:
                    operands = (byref(ONE), self._matrix(), source, byref(ZERO), target)
                    yield y, (PLAIN, PLAIN, *operands, FLOAT32, algorithm)

        return self._time_fastest("SpMM", forms(), expected, links)

    def sddmm(self, u: Array, v: Array, expected: Array, links: int) -> float:
        def forms() -> Iterator[Form]:
            values = cupy.zeros(expected.shape, np.float32)
            blocks = ([self._block(a, order) for order in ORDERS] for a in (u, v))
            for left, right in itertools.product(*blocks):
                operands = (byref(ONE), left, right, byref(ZERO), self._matrix(values))
                yield values, (PLAIN, TRANSPOSED, *operands, FLOAT32, 0)

        return self._time_fastest("SDDMM", forms(), expected, links)

    def transposed(self, x: Array, expected: Array, links: int) -> float:
        def forms() -> Iterator[Form]:
            y = cupy.zeros(expected.shape, np.float32)
            source, target = (
                self._describe("DnVec", c_int64(len(a)), a, FLOAT32) for a in (cupy.asarray(x), y)
            )
            for algorithm in (CSR_ALG1, CSR_ALG2):
                operands = (byref(ONE), self._matrix(), source, byref(ZERO), target)
                yield y, (TRANSPOSED, *operands, FLOAT32, algorithm)

        return self._time_fastest("SpMV", forms(), expected, links)

    def _describe(self, kind: str, *arguments: Any) -> Any:
        """A descriptor, which keeps its arrays until the timing ends."""
        descriptor = create(kind, *arguments)
        destroy = "DestroySpMat" if kind == "Csr" else f"Destroy{kind}"
        self._created.callback(lambda _: call(destroy, descriptor), arguments)
        return descriptor

    def _matrix(self, values: Any = None) -> Any:
        indptr, indices, own = self._arrays
        sizes = map(c_int64, (*self._shape, len(own)))
        arrays = (indptr, indices, own if values is None else values)
        return self._describe("Csr", *sizes, *arrays, INDEX_32, INDEX_32, BASE_ZERO, FLOAT32)

    def _block(self, array: Any, order: str) -> Any:
        array = cupy.asarray(array, order=order)
        sizes = map(c_int64, (*array.shape, array.shape[order == "C"]))
        return self._describe("DnMat", *sizes, array, FLOAT32, ORDERS[order])

    def _time_fastest(
        self, routine: str, forms: Iterable[Form], expected: Array, links: int
    ) -> float:
        handle, stream = library.handle

        def trial(prepared: tuple[Any, Callable[[], None]]) -> float:
            def run() -> None:
                for _ in range(links):
                    prepared[1]()

            return min(seconds(run, lambda _: stream.synchronize()) for _ in range(2))

        with self._created:
            prepared = [(result, _prepare(routine, (handle, *rest))) for result, rest in forms]
            trials = [trial(form) for form in prepared]
            # Those near the best are timed properly.
            near = [
                form
                for form, time in zip(prepared, trials, strict=True)
                if time < 1.2 * min(trials)
            ]
            times = []
            for result, run in near:
                times.append(time_graph(stream, lambda _, run=run: run(), links))  # type: ignore[misc]
                check_agreement(
                    jax.dlpack.from_dlpack(cupy.ascontiguousarray(result)), expected, "cuSPARSE"
                )
        return min(times)


def _prepare(routine: str, operands: tuple[Any, ...]) -> Callable[[], None]:
    """Preprocesses a routine, and returns its call. `operands` lack only the workspace."""
    size = c_size_t()
    call(f"{routine}_bufferSize", *operands, byref(size))
    workspace = cupy.empty(size.value + 1, np.uint8)
    cupy.cuda.Device().synchronize()
    call(f"{routine}_preprocess", *operands, workspace)
    return lambda: call(routine, *operands, workspace)
