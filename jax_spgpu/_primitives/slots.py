"""The primitives that relate slots to entries, so that Python never decodes a layout."""

from typing import Any

import numpy as np
from jax import Array
from jax.interpreters import ad

from jax_spgpu._layout import Layout, Pattern
from jax_spgpu._primitives.base import bind, define, define_linear
from jax_spgpu._primitives.folding import Folding, handler, layout_attribute


def relayout(
    elements: Array, pattern: Pattern, *, layout: Layout, direction: int, to_packed: bool
) -> Array:
    """Between storage order, with zeros in the padding, and the CSR order of one direction."""
    params = {"layout": layout, "direction": direction, "to_packed": to_packed}
    return bind(_relayout_p, elements, *pattern, **params)


def locate(pattern: Pattern, *, layout: Layout, axis: int) -> Array:
    """The row (axis 0) or the column (axis 1) of each slot. Padding has column -1."""
    return bind(_locate_p, pattern[0], layout=layout, axis=axis)


def _relayout_result(elements: Any, *_: Any, **params: Any) -> tuple[int, np.dtype]:
    layout = params["layout"]
    return layout.slots if params["to_packed"] else layout.nnz, elements.dtype


def _call_relayout(
    elements: Array, *pattern: Array, layout: Layout, direction: int, to_packed: bool
) -> Array:
    length, dtype = _relayout_result(elements, layout=layout, to_packed=to_packed)
    folding = Folding([elements, *pattern])
    out = handler("spgpu_relayout", folding.result(dtype, length))(
        folding.flat(pattern[direction]),
        folding.flat(elements),
        layout=layout_attribute(layout.walks[direction]),
        to_packed=to_packed,
    )
    return folding.unfold_flat(out)


# Each element is moved or dropped, so the transpose moves it back.
_relayout_p = define_linear("spgpu_relayout", _relayout_result, _call_relayout, flag="to_packed")


def _locate_result(words: Any, *, layout: Layout, axis: int) -> tuple[int, np.dtype]:
    return layout.slots, words.dtype


def call_locate(words: Array, *, layout: Layout, axis: int) -> Array:
    folding = Folding([words])
    out = handler("spgpu_locate", folding.result(words.dtype, layout.slots))(
        folding.flat(words), layout=layout_attribute(layout.walks[0]), axis=np.int64(axis)
    )
    return folding.unfold_flat(out)


_locate_p = define("spgpu_locate", _locate_result, call_locate)
ad.defjvp(_locate_p, None)
