// What lets one source serve the host compiler and the CUDA compiler.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define SPGPU_INLINE __host__ __device__ __forceinline__
#else
#define SPGPU_INLINE inline __attribute__((always_inline))
#endif

namespace spgpu {

using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;

SPGPU_INLINE u32 count_bits(u32 bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

template <class T>
SPGPU_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

SPGPU_INLINE constexpr u64 ceil_div(u64 a, u64 b) { return (a + b - 1) / b; }

}  // namespace spgpu
