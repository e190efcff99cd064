"""Fast, differentiable ELL and HELL sparse products for JAX."""

from importlib.metadata import version as _version

from jax_spgpu import interop, linalg, runtime
from jax_spgpu._assembler import Assembler
from jax_spgpu._ell import ELL, ell
from jax_spgpu._hell import HELL, hell
from jax_spgpu._products import gemv, sddmm, spmv
from jax_spgpu._shard.building import shard
from jax_spgpu._shard.matrix import Sharded

__all__ = [
    "ELL",
    "HELL",
    "Assembler",
    "Sharded",
    "ell",
    "gemv",
    "hell",
    "interop",
    "linalg",
    "runtime",
    "sddmm",
    "shard",
    "spmv",
]
__version__ = _version("jax-spgpu")

# Pickles name the classes by these paths, which stay when private modules move.
Assembler.__module__ = ELL.__module__ = HELL.__module__ = Sharded.__module__ = __name__
