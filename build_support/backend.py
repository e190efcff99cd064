"""scikit-build-core, with the CUDA toolchain added where the machine calls for it."""

from typing import Any

import toolchain
from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

Settings = dict[str, Any] | None


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _missing_toolchain()


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _missing_toolchain()


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return build.build_wheel(wheel_directory, _with_cuda(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return build.build_editable(wheel_directory, _with_cuda(config_settings), metadata_directory)


def _missing_toolchain() -> list[str]:
    missing = toolchain.wants_cuda() and toolchain.find_nvcc() is None
    return toolchain.PYPI_TOOLCHAIN if missing else []


def _with_cuda(settings: Settings) -> Settings:
    defines = {"cmake.define.JAX_SPGPU_CUDA": "OFF"}
    if toolchain.wants_cuda():
        nvcc = toolchain.find_nvcc()
        if nvcc is None:
            raise RuntimeError(
                "No CUDA 13 compiler works with this machine's C++ compiler. Use GCC 11 to 15; "
                f"without build isolation, install {' '.join(toolchain.PYPI_TOOLCHAIN)} first. "
                "Set JAX_SPGPU_CUDA=0 to build for the CPU alone."
            )
        defines = {"cmake.define.JAX_SPGPU_CUDA": "ON", "cmake.define.CMAKE_CUDA_COMPILER": nvcc}
    return defines | (settings or {})
