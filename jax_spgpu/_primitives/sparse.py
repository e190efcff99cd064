"""The FFI calls of the sparse product and sampled product, on one device."""

import numpy as np
from jax import Array

from jax_spgpu import _dtypes
from jax_spgpu._layout import Layout
from jax_spgpu._primitives.folding import Folding, handler, layout_attribute, shared_axes
from jax_spgpu._primitives.scaling import in_real_parts, split_operands


@in_real_parts
def call_product(
    values: Array, x: Array, *rest: Array, layout: Layout, transposed: bool, conjugate: bool
) -> Array:
    pattern, scaling = split_operands(rest, layout)
    scalars, y = scaling[:2], scaling[2:]
    folding = Folding([values, x, *rest], shared_axes([values, *pattern, *scalars]))

    rows = layout.oriented(transposed)[0]
    scatters = transposed and len(layout.walks) == 1
    direction = int(transposed and not scatters)
    walk = layout.walks[direction]
    workspace_rows = rows + 1 if scatters else walk.workspace_rows
    results = (
        folding.result(x.dtype, rows, folding.columns),
        folding.result(_dtypes.accumulator(x.dtype), workspace_rows, folding.columns),
    )
    out, _ = handler("spgpu_product", results)(
        folding.flat(pattern[direction]),
        folding.flat(values),
        folding.block(x),
        *map(folding.flat, scalars),
        *map(folding.block, y),
        layout=layout_attribute(walk),
        conjugate=conjugate,
        scatters=scatters,
    )
    return folding.unfold_block(out)


def call_sample(
    u: Array, v: Array, *pattern: Array, layout: Layout, summed: tuple[int, ...], dtype: np.dtype
) -> Array:
    folding = Folding([u, v, *pattern], [axis + u.ndim for axis in summed])
    results = (
        folding.result(dtype, layout.slots),
        folding.result(v.dtype, layout.walks[0].listed_columns, folding.columns),
    )
    out, _ = handler("spgpu_sample", results)(
        folding.flat(pattern[0]),
        folding.block(u),
        folding.block(v),
        layout=layout_attribute(layout.walks[0]),
    )
    return folding.unfold_flat(out)
