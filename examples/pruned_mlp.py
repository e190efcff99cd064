"""Trains an Equinox MLP on spirals, prunes its hidden layers, and trains the weights that remain.

A sparse matrix takes the place of a dense weight: the module and the training loop stay the same.
"""

import argparse
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure
from tqdm import trange

import jax_spgpu as spgpu

ARMS, WIDTH, BATCH = 3, 512, 256
DENSITY = 0.02
OPTIMISER = optax.adam(3e-3)


def spirals(rng: np.random.Generator, count: int) -> tuple[Array, Array]:
    """Points, and the arm on which each lies."""
    arms, radii = rng.integers(ARMS, size=count), rng.uniform(0.2, 3, count)
    angles = 2.5 * radii + 2 * np.pi * arms / ARMS + rng.normal(0, 0.3, count)
    return jax.device_put((radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], arms))


def hidden_weights(model: eqx.nn.MLP) -> list[Array]:
    return [layer.weight for layer in model.layers[1:-1]]


def prune(weight: Array) -> spgpu.HELL:
    """Keeps each neuron's largest weights."""
    threshold = np.quantile(abs(weight), 1 - DENSITY, axis=1, keepdims=True)
    return spgpu.hell(np.where(abs(weight) > threshold, weight, 0))


@eqx.filter_jit
def train_step(
    model: eqx.nn.MLP, state: optax.OptState, points: Array, arms: Array
) -> tuple[eqx.nn.MLP, optax.OptState, Array]:
    # Equinox differentiates the floating leaves: a matrix's values, and not its pattern.
    @eqx.filter_value_and_grad
    def mean_loss(model: eqx.nn.MLP) -> Array:
        logits = jax.vmap(model)(points)
        return optax.softmax_cross_entropy_with_integer_labels(logits, arms).mean()

    loss, gradient = mean_loss(model)
    updates, state = OPTIMISER.update(gradient, state)
    return eqx.apply_updates(model, updates), state, loss


def train(
    model: eqx.nn.MLP, steps: int, rng: np.random.Generator, name: str
) -> tuple[eqx.nn.MLP, list[float]]:
    state, losses = OPTIMISER.init(eqx.filter(model, eqx.is_inexact_array)), []
    for _ in (progress := trange(steps, desc=name)):
        model, state, loss = train_step(model, state, *spirals(rng, BATCH))
        losses.append(float(loss))
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    return model, losses


@eqx.filter_jit
def classify(model: eqx.nn.MLP, points: Array) -> Array:
    return jnp.argmax(jax.vmap(model)(points), axis=1)


def report(name: str, model: eqx.nn.MLP) -> None:
    points, arms = spirals(np.random.default_rng(1), 4096)
    megabytes = sum(weight.nbytes for weight in hidden_weights(model)) / 1e6
    accuracy = (classify(model, points) == arms).mean()
    print(f"{name}: {megabytes:.2f} MB of hidden weights, accuracy {accuracy:.1%}")


def plot(path: Path, dense: list[float], sparse: list[float], model: eqx.nn.MLP) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    curve, plane = figure.subplots(1, 2, width_ratios=(3, 2))
    curve.semilogy(dense, label="dense")
    curve.semilogy(len(dense) + np.arange(len(sparse)), sparse, label=f"{DENSITY:.0%} of weights")
    curve.set(xlabel="step", ylabel="loss")
    curve.legend()

    x, y = np.meshgrid(*[np.linspace(-3.2, 3.2, 128)] * 2)
    regions = classify(model, jnp.c_[x.ravel(), y.ravel()]).reshape(x.shape)
    points, arms = spirals(np.random.default_rng(1), 1000)
    plane.pcolormesh(x, y, regions, alpha=0.3)
    plane.scatter(*points.T, c=arms, s=4)
    plane.set(title="The pruned model's regions", aspect="equal")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400, help="before pruning, and again after")
    parser.add_argument("--plot", type=Path, default="pruned_mlp.png")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    model = eqx.nn.MLP(2, ARMS, WIDTH, depth=3, key=jax.random.key(0))
    model, dense_losses = train(model, arguments.steps, rng, "dense")
    report("Dense", model)
    model = eqx.tree_at(hidden_weights, model, replace_fn=prune)
    report("Pruned", model)
    model, sparse_losses = train(model, arguments.steps, rng, "sparse")
    report("Pruned and trained again", model)
    plot(arguments.plot, dense_losses, sparse_losses, model)
    print(f"Wrote {arguments.plot}")


if __name__ == "__main__":
    main()
