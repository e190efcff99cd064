"""What a solve says about its result."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np
from jax import Array


class Status(enum.IntEnum):
    """How a solve ended. After any but the first two, `x` is NaN unless `on_failure="keep"`."""

    CONVERGED = 0
    """The residual is within `max(rtol * norm(b), atol)`."""
    ROUNDING = 1
    """The dtype allows no smaller residual, and this one is under a tenth of `norm(b)`."""
    MAXITER = 2
    """The iterations ran out."""
    BREAKDOWN = 3
    """The method could not go on. The matrix may be singular, or may not suit the method."""
    NONFINITE = 4
    """The input holds NaN or Inf, or its norm or the solution overflows."""


def _name(code: Any) -> str:
    return Status(code).name if 0 <= code < len(Status) else str(code)


class _Statuses(np.ndarray):
    """An int32 array that prints names."""

    def __repr__(self) -> str:
        if self.dtype != np.int32:
            return repr(np.asarray(self))
        return np.array2string(np.asarray(self), formatter={"all": _name})

    __str__ = __repr__

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(np.asarray(self)[index]).view(_Statuses)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())  # so that one element can be a key, like NumPy's scalars

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec.endswith("d") else format(str(self), spec)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]  # what is computed from statuses is no status


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Info:
    """The outcome of a solve, with an element for each column of `b`.

    Attributes:
        converged: Whether the tolerance was met. With `rtol=None`, `ROUNDING` counts too.
        iterations: Over all restarts.
        residual: `norm(b - A @ x)`, recomputed for the last iterate.
    """

    converged: Array
    _status: Array
    iterations: Array
    residual: Array

    @property
    def status(self) -> Any:
        """An int32 array of `Status`. Outside a transformation it is NumPy's, and prints names."""
        if isinstance(self._status, jax.core.Tracer) or not isinstance(
            self._status, Array | np.ndarray
        ):
            return self._status
        return np.asarray(self._status).view(_Statuses)

    def __repr__(self) -> str:
        names = ("converged", "status", "iterations", "residual")
        return f"Info({', '.join(f'{name}={getattr(self, name)!s}' for name in names)})"
