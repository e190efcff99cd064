// The six element types, and the types in which their sums are kept.
#pragma once

#include <cmath>
#include <stdexcept>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "portability.h"

namespace spgpu {

struct Float16 {
  u16 bits;

  Float16() = default;

  SPGPU_INLINE explicit Float16(float value) {
#ifdef __CUDA_ARCH__
    bits = __half_as_ushort(__float2half_rn(value));
#else
    const float size = std::fabs(value);
    const u32 wide = same_bits<u32>(size);
    if (std::isnan(size)) {
      bits = 0x7e00;
    } else if (size >= 65520.0f) {
      bits = 0x7c00;
    } else if (size < 0x1p-14f) {
      bits = static_cast<u16>(std::nearbyint(size * 0x1p24f));
    } else {
      bits = (wide - kExponentShift + 0xfff + (wide >> 13 & 1)) >> 13;  // ties to even
    }
    bits |= same_bits<u32>(value) >> 16 & 0x8000;
#endif
  }

  SPGPU_INLINE explicit operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const u32 size = bits & 0x7fff;
    const u32 subnormal = same_bits<u32>(static_cast<int>(size) * 0x1p-24f);
    const u32 normal = (size << 13) + (size >= 0x7c00 ? 2 : 1) * kExponentShift;
    return same_bits<float>((size < 0x400 ? subnormal : normal) | u32(bits & 0x8000) << 16);
#endif
  }

 private:
  static constexpr u32 kExponentShift = (127 - 15) << 23;
};

struct BFloat16 {
  u16 bits;

  BFloat16() = default;

  SPGPU_INLINE explicit BFloat16(float value) {
    const u32 wide = same_bits<u32>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // ties to even
  }

  SPGPU_INLINE explicit operator float() const { return same_bits<float>(u32{bits} << 16); }
};

// std::complex has no device code, and its product calls a library routine on the host.
template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real real, imag;

  SPGPU_INLINE friend Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }
  SPGPU_INLINE friend Complex operator+(Complex a, Complex b) {
    return {a.real + b.real, a.imag + b.imag};
  }
  SPGPU_INLINE friend Complex operator-(Complex a, Complex b) {
    return {a.real - b.real, a.imag - b.imag};
  }
  SPGPU_INLINE friend Complex operator*(Real a, Complex b) { return {a * b.real, a * b.imag}; }
  SPGPU_INLINE Complex& operator+=(Complex other) { return *this = *this + other; }
  SPGPU_INLINE friend bool operator==(Complex a, Complex b) {
    return a.real == b.real && a.imag == b.imag;
  }
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class Real>
inline constexpr bool kIsComplex<Complex<Real>> = true;

template <class T>
using SumOf = std::conditional_t<sizeof(T) == 2, float, T>;

template <class To, class From>
SPGPU_INLINE To convert(From from) {
  return static_cast<To>(static_cast<SumOf<From>>(from));
}

template <class T>
SPGPU_INLINE T conjugate_if(bool conjugate, T value) {
  if constexpr (kIsComplex<T>) value.imag = conjugate ? -value.imag : value.imag;
  return value;
}

template <class Sum>
SPGPU_INLINE Sum not_a_number() {
  if constexpr (kIsComplex<Sum>) {
    return {NAN, NAN};
  } else {
    return NAN;
  }
}

// The values of a pattern that only adds. None is stored, and none is read.
struct One {
  template <class Sum>
  SPGPU_INLINE friend Sum operator*(One, Sum term) {
    return term;
  }
};

SPGPU_INLINE One read_only(const One*) { return {}; }

// Neighbouring elements that move in one access.
template <class T, int Count>
struct alignas(Count * sizeof(T)) Pack {
  T elements[Count];
};

// Calls `run` with some type of `bytes` bytes, for code that only copies elements.
template <class Run>
void with_width(size_t bytes, Run&& run) {
  if (bytes == 2) return run(u16{});
  if (bytes == 4) return run(u32{});
  if (bytes == 8) return run(u64{});
  if (bytes == 16) return run(Complex<double>{});
  throw std::invalid_argument("elements must have 2, 4, 8 or 16 bytes");
}

}  // namespace spgpu
