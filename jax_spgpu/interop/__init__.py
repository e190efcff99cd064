"""The classic ELL and HELL arrays of spGPU and PSBLAS, read and written on the host."""

from jax_spgpu.interop._ell import EllArrays, from_spgpu_ell, to_spgpu_ell
from jax_spgpu.interop._hell import HellArrays, from_spgpu_hell, to_spgpu_hell

__all__ = [
    "EllArrays",
    "HellArrays",
    "from_spgpu_ell",
    "from_spgpu_hell",
    "to_spgpu_ell",
    "to_spgpu_hell",
]

EllArrays.__module__ = HellArrays.__module__ = __name__
