"""Runs CG and BiCGSTAB on a GPU as one kernel each, where the operators allow it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_spgpu import _dtypes, _native
from jax_spgpu._hell import HELL
from jax_spgpu._layout import Walk
from jax_spgpu._primitives.base import bind, define
from jax_spgpu._primitives.folding import Folding, handler, layout_attribute
from jax_spgpu.linalg._jacobi import Diagonal
from jax_spgpu.linalg._operators import Operator
from jax_spgpu.linalg._recurrence import Outcome


def suits(method: str, A: Operator, M: Operator | None) -> bool:
    has_kernel = method in ("cg", "bicgstab") and isinstance(M, Diagonal)
    return has_kernel and isinstance(A, HELL) and A.shape[0] > 0


def recur(
    method: str, A: Any, M: Any, gain: Array, b: Array, tolerance: Array, limit: Array
) -> Outcome:
    """For `gain * A`, which must not be a transpose."""
    is_complex = _dtypes.is_complex(b.dtype)
    values = A.packed.astype(b.dtype if is_complex else _dtypes.values_for(A.dtype, b.dtype))
    scales = [] if M is None else [M.scales.astype(b.dtype)]
    operands = (A.pattern[0], values, b, gain[None], tolerance[None], limit[None], *scales)
    x, iterations, residual = bind(_recurrence_p, *operands, walk=A.layout.walks[0], method=method)
    return Outcome(x, iterations[0], residual[0])


def _results(_: Any, values: Any, b: Any, *rest: Any, **params: Any) -> list[tuple[int, np.dtype]]:
    return [(b.shape[-1], b.dtype), (1, np.dtype("int32")), (1, jnp.finfo(b.dtype).dtype)]


def _call(*operands: Array, walk: Walk, method: str) -> list[Array]:
    folding, results = Folding(operands), _results(*operands)
    rows, dtype = results[0]
    workspace = _native.require_cuda().recurrence_workspace(rows, walk.workspace_rows)
    types = [folding.result(dtype, length) for length, dtype in (*results, (workspace, dtype))]
    *outs, _ = handler("spgpu_recurrence", types)(
        *map(folding.flat, operands), layout=layout_attribute(walk), method=method
    )
    return [folding.unfold_flat(out) for out in outs]


# It runs only inside a linear solve, whose rules never differentiate it.
_recurrence_p = define("spgpu_recurrence", _results, _call, multiple_results=True)
