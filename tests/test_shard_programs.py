"""What a sharded matrix's programs move and hold, and that they run in several processes."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_equal, needs_gpu, random, unlike_blocks
from jax.sharding import AxisType
from meshes import make_mesh

import jax_spgpu as spgpu
from jax_spgpu._shard.rounds import plan_rounds

COLLECTIVES = r"all-gather|all-to-all|all-reduce|reduce-scatter|collective-permute"


def grid_3d(*sides):
    lines = [sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)) for n in sides]
    return sp.kronsum(sp.kronsum(*lines[:2]), lines[2], format="csr")


def collectives(function, *arguments):
    """Each one's name and the elements of its result, from the compiled program."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    found = re.findall(rf"= \(?\w+\[([\d,]*)\].*? ({COLLECTIVES})(?:-start)?\(", text)
    return [
        (name, int(np.prod([int(n) for n in re.findall(r"\d+", size)]))) for size, name in found
    ]


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("sides", [(6, 5, 8), (6, 5, 64), (12, 10, 8)])
def test_a_grid_moves_only_its_cut_surfaces(sides, axis_type):
    S = spgpu.shard(grid_3d(*sides), make_mesh(4, axis_type), "rows")
    x, both_faces = S.pad(np.ones(S.shape[1])), [("collective-permute", sides[0] * sides[1])] * 2
    assert collectives(lambda S, x: S @ x, S, x) == both_faces
    assert collectives(lambda S, x: S.T @ x, S, x) == both_faces
    gradient = jax.grad(lambda S, x: ((S @ x) ** 2).sum(), 1)
    assert collectives(gradient, S, x) == 2 * both_faces


def test_an_all_gather_serves_only_where_every_element_moves():
    def moved(dense):
        S = spgpu.shard(dense, make_mesh(4), "rows")
        return collectives(lambda S, x: S @ x, S, S.pad(np.ones(8)))

    assert moved(np.ones((8, 8))) == [("all-gather", 8)]
    assert moved(np.tile([1.0, 0], (8, 4))) == [("collective-permute", 1)] * 3
    assert ("all-gather", 8) not in moved(np.eye(8) + np.eye(8)[:1])
    assert moved(np.kron(np.eye(4), np.ones((2, 2)))) == []


def test_memory_on_a_device_falls_with_their_number():
    def held(devices):
        S = spgpu.shard(grid_3d(16, 16, 192), make_mesh(devices), "rows")
        shards = [leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(S)]
        assert sum(shards) * devices == S.nbytes
        solve = jax.grad(lambda v, S, b: spgpu.linalg.cg(S.with_values(v), b)[0].sum())
        program = jax.jit(solve).lower(S.values, S, S.pad(np.ones(S.shape[0]))).compile()
        return sum(shards), program.memory_analysis().temp_size_in_bytes

    one, two, four = np.array([held(devices) for devices in (1, 2, 4)])
    assert four[0] < 0.3 * one[0]
    assert (four < 0.6 * two).all()


def test_rounds_follow_the_number_of_neighbours_not_of_shards():
    rng = np.random.default_rng(0)
    neighbours = grid_3d(8, 8, 8).toarray() < 0
    order = rng.permutation(512)
    counts = neighbours[order][:, order] * rng.integers(1, 100, (512, 512))
    rounds = plan_rounds(counts)
    assert len(rounds) < 12
    assert sorted(pair for r in rounds for pair in r.pairs) == list(
        zip(*counts.nonzero(), strict=True)
    )
    for round in rounds:
        senders, receivers = zip(*round.pairs, strict=True)
        assert len(set(senders)) == len(set(receivers)) == len(round.pairs)
        assert counts[senders, receivers].max() == round.size


def test_each_shard_runs_on_the_default_device_with_its_spare_hacks(rng):
    """One GPU can check the kernels on the patterns of several."""
    csr = unlike_blocks()
    S, (height, width) = spgpu.shard(csr, make_mesh(4), "rows"), np.array(csr.shape) // 4

    @jax.jit
    def run(A, x, y):
        return A @ x, A.T @ y, spgpu.sddmm(A, y, x).values, A.with_values(A.values).packed, A.packed

    for i in range(4):
        A = jax.tree.map(lambda leaf, i=i: np.asarray(leaf.addressable_shards[i].data), S.local)
        block = csr[i * height : (i + 1) * height, i * width : (i + 1) * width].tocoo()
        for k in (), (8,):
            x, y = random(rng, (width, *k)), random(rng, (height, *k))
            forward, backward, sampled, repacked, packed = run(A, x, y)
            expected = (y[block.row] * x[block.col]).sum(tuple(range(1, x.ndim)))
            assert_equal((forward, backward), (block @ x, block.T @ y))
            assert_equal((sampled[: block.nnz], repacked), (expected, packed))


@needs_gpu
def test_a_mesh_of_the_gpus(solver, rng):
    csr, mesh = grid_3d(5, 6, 7), jax.make_mesh((jax.device_count(),), ("rows",))
    S, b = spgpu.shard(csr, mesh, "rows"), rng.standard_normal(210)
    x, info = solver(S, S.pad(b), rtol=1e-10, M=spgpu.linalg.jacobi(S))
    assert info.converged
    np.testing.assert_allclose(csr @ np.asarray(S.unpad(x)), b, atol=1e-8)


def in_two_processes(*command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        options = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, *command, *options, f"--process={i}"],
            cwd=Path(__file__).parent.parent,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for i in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], "\n".join(outputs)
    return outputs


def test_two_processes_agree_with_scipy():
    first, second = in_two_processes("tests/one_of_two_processes.py")
    assert "read rows [0, 19]" in first
    assert "read rows [38, 57]" in second


def test_the_example_runs_in_two_processes():
    expected = sp.linalg.spsolve(grid_3d(7, 7, 7), np.ones(343)).sum()
    for output in in_two_processes("examples/sharded_solve.py", "--side=7"):
        energies = re.search(r"Energy (\S+), and by its gradient (\S+)", output).groups()
        np.testing.assert_allclose(np.float64(energies), expected, rtol=1e-7)
