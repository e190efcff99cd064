"""Differentiable Krylov solvers, their preconditioners, and an operator for Lineax."""

from typing import TYPE_CHECKING

from jax_spgpu._matrix import Matrix
from jax_spgpu.linalg._amg import amg
from jax_spgpu.linalg._info import Info, Status
from jax_spgpu.linalg._jacobi import jacobi
from jax_spgpu.linalg._solvers import bicgstab, cg, gmres

if TYPE_CHECKING:
    import lineax

__all__ = ["Info", "Status", "amg", "as_lineax", "bicgstab", "cg", "gmres", "jacobi"]

Info.__module__ = Status.__module__ = __name__


def as_lineax(A: Matrix, tags: object = ()) -> "lineax.AbstractLinearOperator":
    """`A` as an operator for Lineax's iterative solvers. It needs the extra `lineax`.

    Args:
        A: A HELL or ELL matrix, which is never made dense.
        tags: One of Lineax's tags or several, such as `lineax.positive_semidefinite_tag`.
    """
    from jax_spgpu.linalg._lineax import SparseOperator

    return SparseOperator(A, tags)
