"""Times `gemv` under `jit` beside cuBLAS called directly, `jnp.matmul` and the memory floor."""

import itertools
import math
from ctypes import c_int64
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

import jax_spgpu as spgpu
from benchmarks import running
from benchmarks.tables import Row, grid, number, speedup
from benchmarks.timing import check_agreement, time_calls

LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
SHORT_SIDE = 32
LINKS = 8


def shapes(elements: int) -> dict[str, tuple[int, int]]:
    side, long_side = math.isqrt(elements), elements // SHORT_SIDE
    side += -side % SHORT_SIDE
    return {
        "square": (side, side),
        "tall": (long_side, SHORT_SIDE),
        "wide": (SHORT_SIDE, long_side),
    }


def time_cublas(a: Array, x: Array, trans: str, expected: Array) -> float:
    """cuBLAS's own gemv on the same memory. For H, the vectors are conjugated off the clock."""
    import cupy

    from benchmarks.nvidia import cublas, time_graph

    matrix, vector = cupy.asarray(a), cupy.asarray(x.conj() if trans == "H" else x)
    y, one, zero = cupy.zeros(expected.shape, a.dtype), np.ones(1, a.dtype), np.zeros(1, a.dtype)
    handle, stream = cublas.handle
    rows, columns = map(c_int64, a.shape)
    scalars = [scalar.ctypes for scalar in (one, zero)]
    operands = (scalars[0], matrix, columns, vector, c_int64(1), scalars[1], y, c_int64(1))

    def link(_: int) -> None:
        name = f"{LETTERS[a.dtype.name]}gemv_v2_64"
        cublas.call(name, handle, int(trans == "N"), columns, rows, *operands)

    cupy.cuda.Device().synchronize()
    link(0)
    time = time_graph(stream, link, LINKS)
    check_agreement(jax.dlpack.from_dlpack(y.conj() if trans == "H" else y), expected, "cuBLAS")
    return time


def measure(a: Array, trans: Any) -> dict[str, float]:
    def matmul(a: Array, x: Array) -> Array:
        matrix = a if trans == "N" else a.T if trans == "T" else a.conj().T
        return jnp.matmul(matrix, x, precision="highest")

    x = jax.random.normal(jax.random.key(1), (a.shape[trans == "N"],), a.dtype).block_until_ready()
    ours, y = time_calls(lambda _, a, x: spgpu.gemv(a, x, trans=trans), None, (a, x), LINKS)
    theirs, expected = time_calls(lambda _, a, x: matmul(a, x), None, (a, x), LINKS)
    check_agreement(expected, y, "jnp.matmul")
    times = {"gemv": ours, "jnp.matmul": theirs}
    return times | {"cuBLAS": time_cublas(a, x, trans, y)} if running.has_cupy() else times


def table(rows: list[Row]) -> str:
    peers = ["cuBLAS", "jnp.matmul"]

    def line(row: Row) -> list[str]:
        times: list[Any] = [row["microseconds"].get(name) for name in ("gemv", *peers)]
        ratios = [speedup(row, [peer], "gemv") for peer in peers]
        title = f"{row['dtype']}, {row['shape']}, {row['trans']}"
        return [title, *map(number, (row["floor"], *times, *ratios))]

    header = ["Matrix", "floor", "gemv", *peers, *(f"{peer} / gemv" for peer in peers)]
    return grid(header, [line(row) for row in rows])


def main() -> None:
    parser = running.make_parser("benchmarks.gemv", __doc__)
    parser.add_argument("--megabytes", type=int, default=512, help="the size of each matrix")
    parser.add_argument("--dtypes", nargs="+", choices=LETTERS, default=list(LETTERS))
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    results = running.Results(arguments.out, "gemv")
    for dtype, form in tqdm(list(itertools.product(arguments.dtypes, shapes(0)))):
        shape = shapes((arguments.megabytes << 20) // np.dtype(dtype).itemsize)[form]
        a = jax.random.normal(jax.random.key(0), shape, dtype)
        floor = running.floor(a.nbytes + sum(shape) * a.itemsize)
        for trans in "NTH" if "complex" in dtype else "NT":  # for real types, H is T
            row = {"dtype": dtype, "shape": form, "trans": trans, "floor": floor}
            results.add(row | {"microseconds": measure(a, trans)})
    results.publish([table(results.rows)])


if __name__ == "__main__":
    main()
