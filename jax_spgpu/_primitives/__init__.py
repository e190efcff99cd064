"""The JAX primitives. `base` has what they share; the other modules define them."""
