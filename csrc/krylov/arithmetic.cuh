// The scalar arithmetic of the recurrences, for real and complex types alike.
#pragma once

#include "scalars.h"

namespace spgpu {

// Spelt out, because host code cannot deduce the result of a device function.
template <class X>
struct Parts {
  using Real = X;
};
template <class Part>
struct Parts<Complex<Part>> {
  using Real = Part;
};
template <class X>
using RealOf = typename Parts<X>::Real;

template <class X>
__device__ __forceinline__ RealOf<X> real_part(X value) {
  if constexpr (kIsComplex<X>) {
    return value.real;
  } else {
    return value;
  }
}

// A term of an inner product.
template <class X>
__device__ __forceinline__ X inner(X a, X b) {
  return conjugate_if(true, a) * b;
}

template <class X>
__device__ __forceinline__ RealOf<X> squared(X value) {
  return real_part(inner(value, value));
}

template <class X>
__device__ __forceinline__ RealOf<X> magnitude(X value) {
  if constexpr (kIsComplex<X>) {
    return hypot(value.real, value.imag);
  } else {
    return abs(value);
  }
}

// The quotient, or zero where there is no finite one. A step of zero ends a recurrence.
template <class X>
__device__ __forceinline__ X step(X numerator, X denominator) {
  X quotient;
  if constexpr (kIsComplex<X>) {
    const auto scale = 1 / magnitude(denominator);
    quotient = inner(scale * denominator, scale * numerator);
  } else {
    quotient = numerator / denominator;
  }
  return isfinite(magnitude(quotient)) ? quotient : X{};
}

}  // namespace spgpu
