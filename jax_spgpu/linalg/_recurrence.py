"""What the methods share. Each solves a well-scaled system from zero, and judges nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jax_spgpu._primitives.base import typed_alike

State = TypeVar("State")


class Outcome(NamedTuple):
    """A method stops at its tolerance, at its limit of iterations, or when it breaks down."""

    x: Array
    iterations: Array
    residual: Array  # by the recurrence, which rounding parts from the true one


def inner(u: Array, v: Array) -> Array:
    return (u.conj() * v).sum()


def squared_norm(v: Array) -> Array:
    return inner(v, v).real


def step(numerator: Array | int, denominator: Array) -> Array:
    """The quotient, or zero where there is no finite one. A step of zero ends a recurrence."""
    quotient = numerator / denominator
    return jnp.where(jnp.isfinite(quotient), quotient, 0)


def iterate(
    continues: Callable[[State], Any], advance: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`, for a state that may start with constants on a mesh."""
    return jax.lax.while_loop(
        continues, lambda state: typed_alike(advance(state)), typed_alike(state)
    )
