"""Recovers a plate's conductivity from noisy temperatures, by differentiating through a solver.

Each step assembles bilinear finite elements, solves for several heat sources with CG, and takes
the misfit's gradient in the logarithm of every cell's conductivity. The edge is held at zero.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from jax import Array
from tqdm import trange

import jax_spgpu as spgpu

CELLS = 40  # along each side
NOISE = 0.005  # relative to the temperatures
SMOOTHING = 2e-3
STIFFNESS = np.array([[4, -1, -1, -2], [-1, 4, -2, -1], [-1, -2, 4, -1], [-2, -1, -1, 4]]) / 6


def make_assembler() -> spgpu.Assembler:
    """Nodes on the edge are numbered -1, which drops their rows and columns."""
    unknowns = (CELLS - 1) ** 2
    nodes = np.pad(np.arange(unknowns).reshape(CELLS - 1, -1), 1, constant_values=-1)
    corners = np.lib.stride_tricks.sliding_window_view(nodes, (2, 2)).reshape(CELLS, CELLS, 4)
    return spgpu.Assembler(corners[..., :, None], corners[..., None, :], (unknowns, unknowns))


def bump(points: np.ndarray, x: float, y: float, width: float) -> np.ndarray:
    return np.exp(-((points[None] - x) ** 2 + (points[:, None] - y) ** 2) / width**2)


def temperatures(assemble: spgpu.Assembler, field: Array, sources: Array) -> Array:
    A = assemble(jnp.exp(field)[..., None, None] * STIFFNESS)
    return spgpu.linalg.cg(A, sources, M=spgpu.linalg.jacobi(A))[0]


def loss(field: Array, assemble: spgpu.Assembler, sources: Array, measured: Array) -> Array:
    misfit = jnp.mean((temperatures(assemble, field, sources) - measured) ** 2)
    roughness = sum(jnp.mean(jnp.diff(field, axis=axis) ** 2) for axis in (0, 1))
    return misfit / jnp.mean(measured**2) + SMOOTHING * roughness


def plot(path: Path, truth: Array, found: Array, losses: list[float]) -> None:
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    for axes, field, title in ((left, truth, "True"), (middle, found, "Recovered")):
        image = axes.imshow(field, origin="lower", vmin=-1, vmax=1, cmap="coolwarm")
        axes.set(title=f"{title} log conductivity", xticks=[], yticks=[])
    figure.colorbar(image, ax=middle)
    right.semilogy(losses)
    right.set(xlabel="Step", title="Loss")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--plot", type=Path, default="inverse_conductivity.png")
    arguments = parser.parse_args()

    centres, nodes = (np.arange(CELLS) + 0.5) / CELLS, np.arange(1, CELLS) / CELLS
    truth = jnp.asarray(bump(centres, 0.3, 0.35, 0.15) - bump(centres, 0.7, 0.6, 0.2))
    places = (0.2, 0.5, 0.8)
    sources = jnp.stack([bump(nodes, x, y, 0.1).ravel() for x in places for y in places], 1)
    assemble = make_assembler()
    exact = temperatures(assemble, truth, sources)
    measured = exact * (1 + NOISE * jax.random.normal(jax.random.key(0), exact.shape))

    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, arguments.steps), b2=0.99)

    @jax.jit
    def step(field: Array, state: Any, *data: Any) -> tuple[Array, Any, Array]:
        value, gradient = jax.value_and_grad(loss)(field, *data)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(field, updates), state, value

    field, losses = jnp.zeros_like(truth), []
    state = optimiser.init(field)
    for _ in trange(arguments.steps, desc="fitting"):
        field, state, value = step(field, state, assemble, sources, measured)
        losses.append(float(value))

    explained = 1 - jnp.var(field - truth) / jnp.var(truth)
    print(f"The recovered field explains {explained:.1%} of the true one's variance")
    plot(arguments.plot, truth, field, losses)
    print(f"Wrote {arguments.plot}")


if __name__ == "__main__":
    main()
