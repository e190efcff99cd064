"""Our matrices as Lineax operators. Importing this module imports Lineax."""

from collections.abc import Iterable
from typing import NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._matrix import Matrix
from jax_spgpu._products import check_matrix


class SparseOperator(lx.AbstractLinearOperator):
    matrix: Matrix
    tags: frozenset[object] = eqx.field(static=True)

    def __init__(self, matrix: Matrix, tags: object) -> None:
        check_matrix(matrix)
        self.matrix = matrix
        given = set(tags if isinstance(tags, Iterable) else [tags])
        # What Lineax's own operators infer from their tags.
        if lx.diagonal_tag in given:
            given |= {lx.symmetric_tag, lx.tridiagonal_tag}
        definite = given & {lx.positive_semidefinite_tag, lx.negative_semidefinite_tag}
        if definite and not _dtypes.is_complex(matrix.dtype):
            given.add(lx.symmetric_tag)
        self.tags = frozenset(given)

    def mv(self, vector: Array) -> Array:
        return self.matrix @ vector

    def as_matrix(self) -> NoReturn:
        raise TypeError(
            "this would make a sparse matrix dense; pass an iterative solver, such as lineax.CG, "
            "GMRES or LSMR, or use lineax.MatrixLinearOperator(A.todense())"
        )

    def transpose(self) -> "SparseOperator":
        if lx.is_symmetric(self):
            return self
        return SparseOperator(self.matrix.T, lx.transpose_tags(self.tags))

    def in_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.matrix.shape[1:], self.matrix.dtype)

    def out_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.matrix.shape[:1], self.matrix.dtype)


lx.linearise.register(SparseOperator, lambda operator: operator)
lx.materialise.register(SparseOperator, lambda operator: operator)
lx.conj.register(SparseOperator, lambda op: SparseOperator(op.matrix.conj(), op.tags))
lx.diagonal.register(SparseOperator, lambda operator: operator.matrix.diagonal())


@lx.tridiagonal.register(SparseOperator)
def _tridiagonal(operator: SparseOperator) -> tuple[Array, Array, Array]:
    A = operator.matrix
    rows, cols = A.coords
    main, lower, upper = (
        A.with_values(jnp.where(cols - rows == offset, A.values, 0)).sum(1) for offset in (0, -1, 1)
    )
    return main, lower[1:], upper[:-1]


for _question, _tag in (
    (lx.is_symmetric, lx.symmetric_tag),
    (lx.is_diagonal, lx.diagonal_tag),
    (lx.is_tridiagonal, lx.tridiagonal_tag),
    (lx.has_unit_diagonal, lx.unit_diagonal_tag),
    (lx.is_lower_triangular, lx.lower_triangular_tag),
    (lx.is_upper_triangular, lx.upper_triangular_tag),
    (lx.is_positive_semidefinite, lx.positive_semidefinite_tag),
    (lx.is_negative_semidefinite, lx.negative_semidefinite_tag),
):
    _question.register(SparseOperator, lambda operator, tag=_tag: tag in operator.tags)
