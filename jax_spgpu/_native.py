"""Loads the compiled modules and registers their handlers with XLA."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import jax

if find_spec("jax_spgpu._cpu") is None:
    raise ImportError(
        f"jax_spgpu was imported from {Path(__file__).parent}, which holds no compiled module. "
        "If that is a source checkout, start Python in another folder or run `pip install -e .`."
    )

cpu = import_module("jax_spgpu._cpu")
cuda = import_module("jax_spgpu._cuda") if find_spec("jax_spgpu._cuda") else None

MAX_COUNT: int = cpu.MAX_COUNT
"""The most rows, columns or slots that a matrix can have."""

for _platform, _module in (("cpu", cpu), ("CUDA", cuda)):
    for _name, _handler in _module.targets().items() if _module else ():
        jax.ffi.register_ffi_target(_name, _handler, platform=_platform)


def require_cuda() -> ModuleType:
    if cuda is None:
        raise RuntimeError(
            "jax_spgpu was built without CUDA, but this computation is for a GPU. Rebuild it in "
            'its checkout with `JAX_SPGPU_CUDA=1 pip install ".[cuda]"`, or set '
            "JAX_PLATFORMS=cpu to stay on the CPU."
        )
    return cuda
