"""PageRank as a jitted iteration, and the gradient of the top rank in every link's weight.

Entry (i, j) of the matrix is a link from i to j. Both results are checked against SciPy.
"""

import argparse
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.io
import scipy.sparse as sp
from jax import Array

import jax_spgpu as spgpu

DAMPING = 0.85
STEPS = 50


def pagerank(links: spgpu.HELL) -> Array:
    pages = links.shape[0]
    leaving = links.sum(axis=1)
    share = 1 / jnp.where(leaving > 0, leaving, jnp.inf)

    def step(ranks: Array, _: None) -> tuple[Array, None]:
        followed = DAMPING * (ranks * share) @ links
        return followed + (1 - followed.sum()) / pages, None  # the rest jump anywhere

    return jax.lax.scan(step, jnp.full(pages, 1 / pages, links.dtype), length=STEPS)[0]


@jax.jit
def ranks_and_gradient(links: spgpu.HELL, page: int) -> tuple[Array, Array]:
    def rank_of_page(weights: Array) -> tuple[Array, Array]:
        ranks = pagerank(links.with_values(weights))
        return ranks[page], ranks

    gradient, ranks = jax.grad(rank_of_page, has_aux=True)(links.values)
    return ranks, gradient


def scipy_pagerank(links: sp.csr_array) -> np.ndarray:
    pages = links.shape[0]
    leaving = links.sum(axis=1)
    share = 1 / np.where(leaving > 0, leaving, np.inf)
    ranks = np.full(pages, 1 / pages)
    for _ in range(STEPS):
        followed = DAMPING * (ranks * share) @ links
        ranks = followed + (1 - followed.sum()) / pages
    return ranks


def scipy_slope(links: sp.csr_array, page: int, direction: np.ndarray) -> float:
    """The derivative of one rank along a change of the weights, by central differences."""
    change = sp.csr_array((1e-4 * direction, links.indices, links.indptr), shape=links.shape)
    return (scipy_pagerank(links + change)[page] - scipy_pagerank(links - change)[page]) / 2e-4


def load_links(path: Path | None) -> sp.csr_array:
    if path is None:
        rng, pages = np.random.default_rng(0), 100_000
        sources = rng.integers(pages, size=10 * pages)
        targets = (pages * rng.random(sources.size) ** 3).astype(int)  # a few pages are popular
        matrix = sp.coo_array((np.ones(sources.size), (sources, targets)), shape=(pages, pages))
    else:
        matrix = sp.load_npz(path) if path.suffix == ".npz" else scipy.io.mmread(path)
    links = abs(sp.csr_array(matrix)).astype(float)
    links.sum_duplicates()
    links.resize((max(links.shape),) * 2)
    return links


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, help=".mtx or .npz; by default a random graph"
    )
    graph = load_links(parser.parse_args().file)
    expected = scipy_pagerank(graph)
    top = int(expected.argmax())

    links = spgpu.hell(graph)
    ranks, gradient = jax.block_until_ready(ranks_and_gradient(links, top))
    start = time.perf_counter()
    jax.block_until_ready(ranks_and_gradient(links, top))
    elapsed = time.perf_counter() - start
    print(links)
    print(f"{STEPS} steps and their gradient: {1e3 * elapsed:.1f} ms on {ranks.device.device_kind}")
    print(f"Page {top} has the top rank, {ranks[top]:.3e}")

    direction = graph.data * np.sign(gradient)
    slope = scipy_slope(graph, top, direction)
    rank_error = np.abs(np.asarray(ranks) - expected).sum()
    slope_error = abs(direction @ np.asarray(gradient) - slope) / max(abs(slope), expected[top])
    print(f"Relative errors against SciPy: ranks {rank_error:.1e}, gradient {slope_error:.1e}")
    if not (rank_error < 1e-4 and slope_error < 1e-3):
        sys.exit("The results differ from SciPy's.")


if __name__ == "__main__":
    main()
