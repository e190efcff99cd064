"""Times a matrix sharded over this host's devices beside the same matrix on one."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

import jax_spgpu as spgpu
from benchmarks import running, workloads
from benchmarks.tables import Row, grid, grouped, number, speedup, summary
from benchmarks.timing import check_agreement, time_calls

CPU_LINKS, GPU_LINKS = 2, 16


def _gradient(A: Any, x: Array, values: Array) -> Array:
    return jax.grad(lambda v: jnp.square(A.with_values(v) @ x).sum())(values)


# Each with the side of the matrix that its operand follows, and that operand's further axes.
OPERATIONS: dict[str, tuple[Callable[..., Array], int, tuple[int, ...]]] = {
    "product": (lambda A, x, _: A @ x, 1, ()),
    "transposed": (lambda A, x, _: A.T @ x, 0, ()),
    "spmm-8": (lambda A, x, _: A @ x, 1, (8,)),
    "gradient in values": (_gradient, 1, ()),
}


def measure(A: spgpu.HELL, S: spgpu.Sharded, operation: str) -> dict[str, float]:
    function, side, columns = OPERATIONS[operation]
    x = np.random.default_rng(2).standard_normal((A.shape[side], *columns), np.float32)
    links = CPU_LINKS if jax.default_backend() == "cpu" else GPU_LINKS
    whole, expected = time_calls(function, A, (jnp.asarray(x), A.values), links)
    split, result = time_calls(function, S, (S.pad(x), S.values), links)
    check_agreement(np.asarray(result)[: len(expected)], expected, "the sharded matrix")
    return {"HELL": whole, "sharded": split}


def tables(results: list[Row]) -> Iterator[str]:
    for shards, rows in grouped(results, "shards").items():
        by_operation = grouped(rows, "operation")
        yield f"### Speed-up of {shards} shards over one unsharded matrix"
        yield summary(
            {
                name: {row["matrix"]: speedup(row, ["HELL"], "sharded") for row in own}
                for name, own in by_operation.items()
            }
        )
        lines = [
            [matrix, *(" / ".join(map(number, row["microseconds"].values())) for row in own)]
            for matrix, own in grouped(rows, "matrix").items()
        ]
        yield grid(["Microseconds: unsharded / sharded", *by_operation], lines)


def main() -> None:
    parser = running.make_parser("benchmarks.shards", __doc__)
    running.add_matrices(parser, workloads.LARGE)
    parser.add_argument("--only", nargs="*", choices=OPERATIONS, default=list(OPERATIONS))
    parser.add_argument("--shards", nargs="*", type=int, help="by default, one for each device")
    arguments = parser.parse_args()

    results = running.Results(arguments.out, "shards")
    for name, matrix in tqdm(running.load_matrices(arguments.matrices).items(), "matrices"):
        A = spgpu.hell(matrix, dtype="float32")
        for shards in arguments.shards or [jax.device_count()]:
            S = spgpu.shard(matrix, jax.make_mesh((shards,), ("rows",)), "rows", dtype="float32")
            for operation in arguments.only:
                row = {"matrix": name, "shards": shards, "operation": operation}
                results.add(row | {"microseconds": measure(A, S, operation)})
        jax.clear_caches()
    results.publish(tables(results.rows))


if __name__ == "__main__":
    main()
