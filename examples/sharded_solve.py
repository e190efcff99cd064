"""Solves a 3-D diffusion problem whose rows are split over all devices, and differentiates it.

No process builds more than its own rows. To try it on one CPU, set JAX_NUM_CPU_DEVICES=4. On
several hosts, start it once on each, with --coordinator, --processes and --process.
"""

import argparse
import sys
import time
from functools import partial

import jax
import numpy as np
import scipy.sparse as sp
from jax import Array

import jax_spgpu as spgpu


def laplacian_rows(side: int, rows: slice) -> sp.coo_array:
    """Some rows of the seven-point stencil on a cube, with their global columns."""
    own = np.arange(rows.start, rows.stop)
    triplets = [(np.full(len(own), 6.0), own, own)]
    for stride in 1, side, side**2:
        position = own // stride % side
        for step, inside in (-stride, position > 0), (stride, position < side - 1):
            triplets.append((np.full(inside.sum(), -1.0), own[inside], own[inside] + step))
    values, row, column = map(np.concatenate, zip(*triplets, strict=True))
    return sp.coo_array((values, (row - rows.start, column)), shape=(len(own), side**3))


def energy(values: Array, S: spgpu.Sharded, b: Array) -> tuple[Array, spgpu.linalg.Info]:
    A = S.with_values(values)
    x, info = spgpu.linalg.cg(A, b, rtol=1e-10, M=spgpu.linalg.jacobi(A))
    return (b * x).sum(), info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=61, help="of the cube")
    parser.add_argument("--coordinator", help="host:port of process 0")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--process", type=int)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if address := arguments.coordinator:
        jax.distributed.initialize(
            address, arguments.processes, arguments.process, coordinator_bind_address=address
        )

    mesh, unknowns = jax.make_mesh((jax.device_count(),), ("rows",)), arguments.side**3
    jax.set_mesh(mesh)
    S = spgpu.shard(partial(laplacian_rows, arguments.side), mesh, "rows", shape=(unknowns,) * 2)
    values, b = S.values, S.pad(np.ones(unknowns))
    print(f"{S}\nEach device holds {S.nbytes / mesh.size / 1e6:.1f} MB of it")

    program = jax.jit(jax.value_and_grad(energy, has_aux=True)).lower(values, S, b).compile()
    start = time.perf_counter()
    (value, info), gradient = jax.block_until_ready(program(values, S, b))
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"{info.status} after {info.iterations} iterations; {milliseconds:.0f} ms with gradient")

    # Scaling the matrix by c divides the energy by c, which checks the gradient.
    slope = (gradient * values).sum()
    print(f"Energy {value:.9g}, and by its gradient {-slope:.9g}")
    sys.exit(0 if info.converged else 1)


if __name__ == "__main__":
    main()
