// Accesses to the arrays that a product meets once, which must not push x out of the caches.
#pragma once

#include "layout.h"
#include "scalars.h"

namespace spgpu {

// Hides how an address was made. Short of registers, the compiler would make it anew for each load.
template <class T>
__device__ __forceinline__ T* opaque(T* address) {
  asm("" : "+l"(address));
  return address;
}

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// The elements of x that the offsets of one hack stand for, and zero for its padding.
template <class X>
struct Gather {
  const X* x;
  u32 limit;

  __device__ Gather(const X* whole, const Hack& hack)
      : x(opaque(whole + hack.base)), limit(hack.limit) {}

  __device__ X operator()(u32 offset) const { return offset < limit ? read_only(x + offset) : X{}; }
};

// How the row walk reads. Offsets and map lines that many hacks share must stay in L1, or all
// multiprocessors would queue at the few places in L2 that hold them. Others would displace x.
template <bool KeepsIndices, bool LoadsFirst>
class Streaming {
 public:
  // What is `kept` competes for L2 like any other data. The rest is evicted first.
  __device__ explicit Streaming([[maybe_unused]] bool kept) {
#if __CUDA_ARCH__ >= 800
    u64 normal, first;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    policy_ = kept ? normal : first;
#endif
  }

// PTX takes cache hints only as part of the instruction's text.
#define SPGPU_LOAD(hints, address, word)                                    \
  if constexpr (sizeof word == 2) {                                         \
    asm volatile("ld.global.nc" hints ".u16 %0, [%1], %2;"                  \
                 : "=h"(word)                                               \
                 : "l"(address), "l"(policy_));                             \
  } else if constexpr (sizeof word == 4) {                                  \
    asm volatile("ld.global.nc" hints ".u32 %0, [%1], %2;"                  \
                 : "=r"(word)                                               \
                 : "l"(address), "l"(policy_));                             \
  } else if constexpr (sizeof word == 8) {                                  \
    asm volatile("ld.global.nc" hints ".u64 %0, [%1], %2;"                  \
                 : "=l"(word)                                               \
                 : "l"(address), "l"(policy_));                             \
  } else {                                                                  \
    asm volatile("ld.global.nc" hints ".v4.u32 {%0, %1, %2, %3}, [%4], %5;" \
                 : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)   \
                 : "l"(address), "l"(policy_));                             \
  }

  template <bool IsIndex, class T>
  __device__ __forceinline__ T load(const T* address) const {
    WordOf<T> word;
#if __CUDA_ARCH__ >= 800
    if constexpr (IsIndex && KeepsIndices) {
      SPGPU_LOAD(".L2::cache_hint", address, word)
    } else if constexpr (IsIndex) {
      SPGPU_LOAD(".L1::evict_first.L2::cache_hint", address, word)
    } else {
      SPGPU_LOAD(".L1::no_allocate.L2::cache_hint", address, word)
    }
#else
    word = __ldcs(reinterpret_cast<const WordOf<T>*>(address));
#endif
    return same_bits<T>(word);
  }

#undef SPGPU_LOAD

  template <bool>
  __device__ static One load(const One*) {
    return {};
  }

  // Follows a batch's loads. Left alone, the compiler saves registers by asking for the values only
  // once the offsets are there, which is a second wait for memory.
  __device__ static void end_loads() {
    if constexpr (LoadsFirst) __syncwarp();
  }

  template <class X>
  __device__ static Gather<X> gather_from(const X* x, const Hack& hack) {
    return {x, hack};
  }

 private:
  u64 policy_;
};

}  // namespace spgpu
