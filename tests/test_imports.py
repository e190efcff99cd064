"""The package's imports run one way."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = {"_primitives": 1, "_shard": 3, "interop": 3, "linalg": 4, "__main__": 5}
BELOW_THE_PRIMITIVES = ("_native", "_dtypes", "_layout")


def imports():
    """Also those inside functions, and those for annotations alone."""
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p
        for p in ROOT.glob("jax_spgpu/**/*.py")
    }
    graph = {}
    for module, path in paths.items():
        statements = [
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)
        ]
        names = {n.module for n in statements}
        names |= {f"{n.module}.{alias.name}" for n in statements for alias in n.names}
        graph[module] = names & paths.keys()
    return graph


def layer(module):
    name = module.split(".")[1]
    return 0 if name in BELOW_THE_PRIMITIVES else LAYERS.get(name, 2)


def test_no_module_imports_a_higher_layer_and_there_is_no_cycle():
    graph = imports()
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("jax_spgpu._storage") < order.index("jax_spgpu._matrix")
    del graph["jax_spgpu.__init__"]
    assert not [(m, used) for m in graph for used in graph[m] if layer(used) > layer(m)]
