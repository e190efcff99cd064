"""The matrices of the benchmark: generated families, or files."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay, KDTree


def path_graph(points: int) -> sp.csr_array:
    return sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(points, points), format="csr")


def star(*sides: int) -> sp.csr_array:
    """A grid whose points meet their neighbours along each axis."""
    return reduce(lambda a, b: sp.kronsum(a, b, format="csr"), map(path_graph, sides))


def box(*sides: int) -> sp.csr_array:
    """A grid whose points meet their diagonal neighbours too."""
    return reduce(lambda a, b: sp.kron(a, b, format="csr"), map(path_graph, sides))


def with_unknowns(nodes: sp.csr_array, unknowns: int) -> sp.csr_array:
    """Couples several unknowns at each node, as in elasticity."""
    return sp.kron(nodes, np.ones((unknowns, unknowns), np.float32), format="bsr").tocsr()


def from_neighbours(neighbours: np.ndarray, columns: int) -> sp.csr_array:
    rows, degree = neighbours.shape
    starts = np.arange(rows + 1, dtype=np.int32) * degree
    ones = np.ones(neighbours.size, np.float32)
    return sp.csr_array((ones, neighbours.ravel().astype(np.int32), starts), shape=(rows, columns))


def mesh(points: int, neighbours: int) -> sp.csr_array:
    """Random points in a cube, joined to their nearest, in reverse Cuthill-McKee order."""
    cloud = np.random.default_rng(0).random((points, 3))
    cloud = cloud[KDTree(cloud, leafsize=16).indices]
    nearest = KDTree(cloud, leafsize=16).query(cloud, neighbours + 1, workers=-1)[1]
    directed = from_neighbours(nearest, points)
    graph = directed + directed.T
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    return graph[order][:, order]


def rmat(scale: int, degree: int) -> sp.csr_array:
    """A power-law graph with Graph500's quadrant weights and shuffled vertices."""
    rng, edges = np.random.default_rng(0), degree << scale
    rows = cols = np.zeros(edges, int)
    for _ in range(scale):
        draw = rng.random(edges, np.float32)
        lower = draw > 0.76
        rows = 2 * rows + lower
        cols = 2 * cols + np.where(lower, draw > 0.95, draw > 0.57)
    names = rng.permutation(1 << scale).astype(np.int32)
    ones = np.ones(edges, np.float32)
    return sp.csr_array((ones, (names[rows], names[cols])), shape=(1 << scale,) * 2)


def uniform(size: int, degree: int) -> sp.csr_array:
    return from_neighbours(
        np.random.default_rng(0).integers(0, size, (size, degree), np.int32), size
    )


Generators = dict[str, Callable[[], sp.csr_array]]

SMALL: Generators = {
    "star2d_300": lambda: star(300, 300),
    "star3d_64": lambda: star(64, 64, 64),
}
GRIDS: Generators = {
    "star2d_2500": lambda: star(2500, 2500),
    "star3d_170": lambda: star(170, 170, 170),
    "box3d_110": lambda: box(110, 110, 110),
    "elastic_54": lambda: with_unknowns(box(54, 54, 54), 3),
}
LARGE: Generators = GRIDS | {
    "mesh3d_2m": lambda: mesh(2_000_000, 12),
    "mesh3d_dof3": lambda: with_unknowns(mesh(260_000, 12), 3),
    "rmat_20": lambda: rmat(20, 16),
    "uniform_1m": lambda: uniform(1_000_000, 24),
    "pruned_8k": lambda: uniform(8192, 860),
}
SUITE = SMALL | LARGE

# The same families at other sizes, which took no part in choosing the kernels' constants.
HELD_OUT: Generators = {
    "star2d_1777": lambda: star(1777, 1931),
    "box2d_1500": lambda: box(1500, 1500),
    "elastic_41_dof4": lambda: with_unknowns(box(41, 37, 33), 4),
    "mesh3d_900k": lambda: mesh(900_000, 20),
    "rmat_19": lambda: rmat(19, 24),
    "uniform_300k": lambda: uniform(300_000, 50),
    "pruned_4k": lambda: uniform(4096, 1200),
}


def banded(size: int, width: int) -> sp.csr_array:
    offsets = np.arange(width) - width // 2
    return sp.diags_array([1.0] * width, offsets=offsets, shape=(size, size), format="csr")


def block_diagonal(size: int) -> sp.csr_array:
    """Dense blocks of 1 to 30 rows."""
    sides = np.random.default_rng(0).integers(1, 31, size // 15)
    members = from_neighbours(np.repeat(np.arange(len(sides)), sides)[:, None], len(sides))
    return members @ members.T


def arrow(size: int, border: int) -> sp.csr_array:
    """A diagonal, and some full rows and columns."""
    full = from_neighbours(np.tile(np.arange(border), (size, 1)), size)
    return full + full.T + sp.eye_array(size)


def tall(size: int, degree: int) -> sp.csr_array:
    columns = max(size // 10_000, 2 * degree)
    return from_neighbours(np.random.default_rng(0).integers(0, columns, (size, degree)), columns)


def shuffled(matrix: sp.csr_array) -> sp.csr_array:
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return matrix[order][:, order]


# Families that took no part in tuning, by the length of their longer side.
FAMILIES: dict[str, Callable[[int], sp.csr_array]] = {
    "banded": lambda size: banded(size, 21),
    "block_diagonal": block_diagonal,
    "arrow": lambda size: arrow(size, 4),
    "tall": lambda size: tall(size, 8),
    "wide": lambda size: tall(size, 8).T,
    "shuffled_mesh": lambda size: shuffled(mesh(size, 12)),
}


def generator(name: str) -> Callable[[], sp.csr_array] | None:
    """For one of the suite or of the held-out matrices, or for a name such as banded_100."""
    family, _, size = name.rpartition("_")
    if family in FAMILIES and size.isdigit():
        return partial(FAMILIES[family], int(size))
    return (SUITE | HELD_OUT).get(name)


def hexahedra(side: int) -> np.ndarray:
    """The eight nodes of each cell of a cubic grid."""
    nodes = np.arange((side + 1) ** 3, dtype=np.int32).reshape((side + 1,) * 3)
    return np.lib.stride_tricks.sliding_window_view(nodes, (2, 2, 2)).reshape(-1, 8)


def tetrahedra(points: int) -> np.ndarray:
    """The four nodes of each cell of a Delaunay mesh, numbered as a mesher would, by nearness."""
    cloud = np.random.default_rng(0).random((points, 3))
    cells = Delaunay(cloud[KDTree(cloud, leafsize=16).indices]).simplices
    return cells[np.argsort(cells.min(1), kind="stable")]


ELEMENTS: dict[str, Callable[[], np.ndarray]] = {
    "hex_20": lambda: hexahedra(20),
    "hex_90": lambda: hexahedra(90),
    "tet_200k": lambda: tetrahedra(200_000),
}


def read(path: Path) -> sp.csr_array:
    return sp.csr_array(sp.load_npz(path) if path.suffix == ".npz" else scipy.io.mmread(path))


def load(name: str) -> sp.csr_array:
    """The pattern of a generated matrix or a file, with random float64 values.

    The values of a square matrix are scaled so that repeated products keep their size.
    """
    generate = generator(name)
    source = sp.csr_array(generate()) if generate else read(Path(name))
    source.sum_duplicates()
    rng = np.random.default_rng(1)
    pattern = (source.indices.astype(np.int32), source.indptr.astype(np.int32))
    matrix = sp.csr_array((rng.standard_normal(source.nnz), *pattern), shape=source.shape)
    if matrix.shape[0] == matrix.shape[1]:
        x = rng.standard_normal(matrix.shape[1])
        for _ in range(8):
            x = matrix @ (x / (np.linalg.norm(x) or 1))
        matrix.data /= np.linalg.norm(x) or 1
    return matrix
