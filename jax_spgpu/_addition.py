"""`A + B` and `A - B`, for matrices whose fingerprints show one pattern."""

from functools import partial
from typing import TYPE_CHECKING

from jax import Array

from jax_spgpu._entrywise import Operation, combine
from jax_spgpu._storage import compiled

if TYPE_CHECKING:
    from jax_spgpu._matrix import Matrix


@partial(compiled, static_argnames="operation")
def add(A: "Matrix", operation: Operation, B: "Matrix") -> Array:
    """The sum or the difference, in the storage order of `A`."""
    B._check()
    if not _share_pattern(A, B):
        raise ValueError(
            "A + B and A - B need two matrices of one pattern, or two from ELL.from_rows that are "
            "both transposed or both not; add others in SciPy: hell(A.to_scipy() + B.to_scipy())"
        )
    if (A.layout, A.transposed) == (B.layout, B.transposed):
        return combine(A, operation, B.packed)
    if A.transposed:  # the order in which a matrix was built is the quicker to fill
        A, B = A.T, B.T
    return combine(A, operation, A.with_values(B.values).packed)


def _share_pattern(A: "Matrix", B: "Matrix") -> bool:
    first, second = A.layout.fingerprint, B.layout.fingerprint
    if first is None or second is None:
        return False
    return first.oriented(A.transposed) == second.oriented(B.transposed)
