"""NVIDIA's libraries called directly, and timed from a CUDA graph. It needs CuPy."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_void_p
from functools import cached_property
from typing import Any

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

from benchmarks.timing import SAMPLES, microseconds


class Library:
    def __init__(self, name: str, version: str = "") -> None:
        self._name, self._version = name, version

    @cached_property
    def _functions(self) -> ctypes.CDLL:
        return ctypes.CDLL(load_nvidia_dynamic_lib(self._name).abs_path)

    def call(self, name: str, *arguments: Any) -> None:
        plain = (c_void_p(a.data.ptr) if isinstance(a, cupy.ndarray) else a for a in arguments)
        if status := getattr(self._functions, f"{self._name}{name}")(*plain):
            raise RuntimeError(f"{self._name}{name} failed with status {status}")

    def create(self, name: str, *arguments: Any) -> c_void_p:
        created = c_void_p()
        self.call(f"Create{name}", byref(created), *arguments)
        return created

    @cached_property
    def handle(self) -> tuple[c_void_p, Any]:
        """A handle, and the stream that it is bound to."""
        handle, stream = self.create(self._version), cupy.cuda.Stream(non_blocking=True)
        self.call(f"SetStream{self._version}", handle, c_void_p(stream.ptr))
        return handle, stream


cublas, cusparse = Library("cublas", "_v2"), Library("cusparse")


def time_graph(
    stream: Any, link: Callable[[int], Any], links: int, samples: int = SAMPLES
) -> float:
    """The microseconds of one of `link(0)`, `link(1)`, ..., which queue work on `stream`."""
    stream.begin_capture()
    for index in range(links):
        link(index)
    graph = stream.end_capture()

    def replay() -> Any:
        graph.launch(stream)
        return stream.record()

    return microseconds(replay, links, lambda event: event.synchronize(), samples)
