// What lets one source serve the host compiler and the CUDA compiler.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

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

template <class To, class From>
SPGPU_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

#ifdef __CUDACC__
// The built-in type that moves a T in one access.
template <class T>
using WordOf = std::conditional_t<
    sizeof(T) == 2, u16,
    std::conditional_t<sizeof(T) == 4, u32, std::conditional_t<sizeof(T) == 8, u64, uint4>>>;
#endif

// Loads what the running kernel never writes, which frees a GPU to reorder the load.
template <class T>
SPGPU_INLINE T read_only(const T* address) {
#ifdef __CUDA_ARCH__
  return same_bits<T>(__ldg(reinterpret_cast<const WordOf<T>*>(address)));
#else
  return *address;
#endif
}

// Stores what the running kernel never reads, which a GPU then evicts first.
template <class T>
SPGPU_INLINE void write_only(void* address, const T& value) {
#ifdef __CUDA_ARCH__
  __stcs(static_cast<WordOf<T>*>(address), same_bits<WordOf<T>>(value));
#else
  memcpy(address, &value, sizeof value);
#endif
}

template <class T>
SPGPU_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

SPGPU_INLINE constexpr u64 ceil_div(u64 a, u64 b) { return (a + b - 1) / b; }

}  // namespace spgpu
