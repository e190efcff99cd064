"""Finds the communities of a generated graph with two layers of multi-head attention.

A node's own features are too noisy to tell its community, so the model must draw on its
neighbours, of which only half are in the same one.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure
from tqdm import trange

import jax_spgpu as spgpu

NODES, COMMUNITIES, LINKS_PER_NODE = 30_000, 6, 8
FEATURES, HEADS, HEAD_WIDTH, LAYERS = 16, 4, 8, 2
LABELLED = NODES // 2  # the rest test the model
OPTIMISER = optax.adamw(0.01, weight_decay=0.1)


class Graph(NamedTuple):
    links: spgpu.HELL
    features: Array
    communities: Array


class Model(NamedTuple):
    embedding: Array
    layers: Array  # (layer, head, query or key or message, width, head width)
    readout: Array


def generate_graph(rng: np.random.Generator) -> Graph:
    nodes = np.arange(NODES)
    communities = nodes % COMMUNITIES
    sources = nodes.repeat(LINKS_PER_NODE)
    targets = rng.integers(NODES, size=sources.size)
    inside = rng.random(sources.size) < 0.4
    targets[inside] += (communities[sources] - communities[targets])[inside]

    rows, cols = np.r_[sources, targets, nodes], np.r_[targets, sources, nodes]
    links = spgpu.hell((np.ones(rows.size), (rows, cols)), (NODES, NODES))
    features = np.eye(FEATURES)[communities] + 0.7 * rng.normal(size=(NODES, FEATURES))
    return Graph(links, jnp.asarray(features), jnp.asarray(communities))


def initial_model(rng: np.random.Generator) -> Model:
    width = HEADS * HEAD_WIDTH
    shapes = (FEATURES, width), (LAYERS, HEADS, 3, width, HEAD_WIDTH), (width, COMMUNITIES)
    return Model(*(jnp.asarray(rng.normal(0, shape[-2] ** -0.5, shape)) for shape in shapes))


def head(weights: Array, links: spgpu.HELL, states: Array) -> Array:
    """What each node gathers from its neighbours."""
    queries, keys, messages = (states @ matrix for matrix in weights)
    attention = spgpu.sddmm(links, queries / HEAD_WIDTH**0.5, keys).softmax()
    return attention @ messages


def forward(model: Model, graph: Graph) -> Array:
    heads = jax.vmap(head, (0, None, None))  # all heads share the pattern, and each launch
    states = graph.features @ model.embedding
    for layer in model.layers:
        states += jax.nn.elu(jnp.hstack(heads(layer, graph.links, states)))
    return states @ model.readout


@jax.jit
def train_step(
    model: Model, state: optax.OptState, graph: Graph
) -> tuple[Model, optax.OptState, Array]:
    def loss(model: Model) -> tuple[Array, Array]:
        logits = forward(model, graph)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, graph.communities)
        correct = logits.argmax(1) == graph.communities
        return losses[:LABELLED].mean(), correct[LABELLED:].mean()

    gradient, accuracy = jax.grad(loss, has_aux=True)(model)
    updates, state = OPTIMISER.update(gradient, state, model)
    return optax.apply_updates(model, updates), state, accuracy


def plot(path: Path, accuracies: list[float], baseline: float) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    curve = figure.subplots()
    curve.plot(accuracies, label="graph attention")
    curve.axhline(baseline, color="grey", linestyle="--", label="a node's own features")
    curve.set(xlabel="step", ylabel="accuracy on unlabelled nodes", ylim=(0, 1))
    curve.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--plot", type=Path, default="graph_attention.png")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    rng = np.random.default_rng(0)
    graph, model = generate_graph(rng), initial_model(rng)
    print(graph.links)
    state, accuracies = OPTIMISER.init(model), []
    for _ in (progress := trange(arguments.steps, desc="training")):
        model, state, accuracy = train_step(model, state, graph)
        accuracies.append(float(accuracy))
        progress.set_postfix(accuracy=f"{accuracy:.1%}", refresh=False)

    baseline = float((graph.features[:, :COMMUNITIES].argmax(1) == graph.communities).mean())
    print(f"Accuracy from a node's own features {baseline:.1%}, with attention {accuracy:.1%}")
    plot(arguments.plot, accuracies, baseline)
    print(f"Wrote {arguments.plot}")


if __name__ == "__main__":
    main()
