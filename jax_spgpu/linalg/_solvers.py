"""The solvers' signatures and the checks on their arguments."""

import operator
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_spgpu import _arguments, _dtypes, _native
from jax_spgpu._primitives.base import mesh_of
from jax_spgpu._shard.matrix import Sharded
from jax_spgpu.linalg import _implicit
from jax_spgpu.linalg._info import Info
from jax_spgpu.linalg._operators import Operator, Preconditioner, Sparse, check_square
from jax_spgpu.linalg._restarts import Method

OnFailure = Literal["nan", "keep"]


def cg(
    A: Operator,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    rtol: ArrayLike | None = None,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Operator | None = None,
    on_failure: OnFailure = "nan",
) -> tuple[Array, Info]:
    """Solves `A @ x = b` by conjugate gradients, for a Hermitian positive definite `A`.

    `x` is differentiable in `b` and in whatever `A` depends on. It has single precision at least.

    Args:
        A: A square HELL, ELL or sharded matrix, or a linear function of a vector.
        b: A vector, or a block whose columns are solved each on its own.
        x0: Where to start, shaped like `b`. It gets no gradient.
        rtol, atol: The solve ends once `norm(b - A @ x) <= max(rtol * norm(b), atol)`. An `rtol` of
            None means 1e-5, or as near as the dtype allows. Both may be traced.
        maxiter: The most iterations, by default ten times the number of rows.
        M: An approximate inverse of `A`: `jacobi(A)`, `amg(A)`, a matrix or a linear function. It
            must be Hermitian positive definite too, and it gets no gradient.
        on_failure: After a failure, `x` is NaN, or with "keep" the last iterate.

    Returns:
        `x` and an `Info`.
    """
    return _solve(Method("cg"), A, b, x0, rtol, atol, maxiter, M, on_failure)


def bicgstab(
    A: Operator,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    rtol: ArrayLike | None = None,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Operator | None = None,
    on_failure: OnFailure = "nan",
) -> tuple[Array, Info]:
    """Like `cg`, for any `A` and `M`, by BiCGSTAB. An iteration takes two products."""
    return _solve(Method("bicgstab"), A, b, x0, rtol, atol, maxiter, M, on_failure)


def gmres(
    A: Operator,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    rtol: ArrayLike | None = None,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Operator | None = None,
    on_failure: OnFailure = "nan",
    restart: int = 30,
) -> tuple[Array, Info]:
    """Like `cg`, for any `A` and `M`, by GMRES. It keeps `restart` vectors.

    `maxiter` and `iterations` count the inner steps, not the restarts.
    """
    if _arguments.is_traced(restart) or _number(restart, "restart", jnp.integer) == 0:
        raise ValueError(f"restart must be a constant integer of 1 or more, got {restart}")
    method = Method("gmres", operator.index(restart))
    return _solve(method, A, b, x0, rtol, atol, maxiter, M, on_failure)


@partial(jax.jit, static_argnames=("method", "keep"))
def _compiled(*arguments: Any, method: Method, keep: bool) -> tuple[Array, Info]:
    with mesh_of(arguments):
        return _implicit.solve(*arguments, method=method, keep=keep)


def _solve(
    method: Method,
    A: Operator,
    b: ArrayLike,
    x0: ArrayLike | None,
    rtol: Any,
    atol: Any,
    maxiter: Any,
    M: Operator | None,
    on_failure: OnFailure,
) -> tuple[Array, Info]:
    b = _arguments.dense(b, "b")
    if b.ndim not in (1, 2):
        raise ValueError(f"b must have shape (n,) or (n, k), got {b.shape}; use vmap for batches")
    _arguments.check_choice(on_failure, "on_failure", ("nan", "keep"))
    unknowns = A.shape[0] if isinstance(A, Sparse) else len(b)  # without padding
    maxiter = _number(10 * unknowns if maxiter is None else maxiter, "maxiter", jnp.integer)
    settings = _implicit.Settings(
        None if rtol is None else _number(rtol, "rtol"),
        _number(atol, "atol"),
        _clamped(maxiter),
    )

    dtype = _solution_dtype(A, b)
    if x0 is not None:
        x0 = _arguments.shaped(x0, "x0", b.shape, "b")
        _check_fits(x0.dtype, "x0", dtype)
        x0 = x0.astype(dtype)
    if M is not None:
        _check_fits(_result_dtype(M, "M", len(b), dtype), "M", dtype)

    # A function may read anything, so no program that calls one is reused.
    only_data = all(isinstance(part, Sparse | Preconditioner | None) for part in (A, M))
    run: Any = _compiled if only_data else _implicit.solve
    return run(A, M, b.astype(dtype), x0, settings, method=method, keep=on_failure == "keep")


def _number(value: Any, name: str, kind: type = jnp.number) -> Any:
    """A real scalar that is not negative, as far as can be seen."""
    value = _arguments.scalar(value, name) if isinstance(value, Array) else value
    if not isinstance(value, Array | np.ndarray | np.generic | int | float) or np.ndim(value):
        raise TypeError(f"{name} must be a number, got {value!r}")
    dtype = getattr(value, "dtype", type(value))
    if not jnp.issubdtype(dtype, kind) or _dtypes.is_complex(dtype):
        raise TypeError(f"{name} must be a real {kind.__name__}, got {value!r}")
    if not _arguments.is_traced(value) and not np.asarray(value) >= 0:
        raise ValueError(f"{name} must be zero or more, got {value}")
    return value


def _clamped(count: Any) -> Any:
    if not _arguments.is_traced(count):
        return min(int(count), _native.MAX_COUNT)
    return jnp.minimum(count, min(_native.MAX_COUNT, jnp.iinfo(count.dtype).max))


def _solution_dtype(A: Operator, b: Array) -> np.dtype:
    with jax.numpy_dtype_promotion("standard"):
        given = jnp.result_type(b, *[A.dtype] if isinstance(A, Sparse) else [])
        given = _dtypes.accumulator(_dtypes.floating(given, "b"))
        return _dtypes.supported(jnp.result_type(given, _result_dtype(A, "A", len(b), given)), "A")


def _result_dtype(operator: Any, name: str, rows: int, dtype: np.dtype) -> np.dtype:
    """Checks that an operator maps vectors of this length to others."""
    if not isinstance(operator, Sparse) and not callable(operator):
        raise TypeError(
            f"{name} must be a HELL or ELL matrix or a function, got {type(operator).__name__}; "
            f"pass hell({name}), or lambda x: {name} @ x"
        )
    if isinstance(operator, Sharded):
        check_square(operator)
        if operator.padded_shape[0] != rows:
            raise ValueError(
                f"b must have {operator.padded_shape[0]} rows for a sharded {name} of shape "
                f"{operator.shape}, got {rows}; {name}.pad(b) adds the padding"
            )
        return operator.dtype
    if isinstance(operator, Sparse | Preconditioner):
        if operator.shape != (rows, rows):
            raise ValueError(
                f"{name} must have shape {(rows, rows)}, as b has {rows} rows; got {operator.shape}"
            )
        return operator.dtype
    with jax.numpy_dtype_promotion("standard"):
        out = jax.eval_shape(partial(operator), jax.ShapeDtypeStruct((rows,), dtype))
    if getattr(out, "shape", None) != (rows,):
        raise ValueError(f"{name} must map a vector of shape ({rows},) to another, got {out}")
    return out.dtype


def _check_fits(given: np.dtype, name: str, dtype: np.dtype) -> None:
    if _dtypes.is_complex(given) and not _dtypes.is_complex(dtype):
        raise TypeError(f"{name} is complex, but A and b are real; cast b to a complex type")
