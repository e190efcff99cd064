// What each operation computes. A back end supplies the loops that run them.
//
// Dense operands are row-major with `columns` columns. An operation runs over several members of
// a batch at once.
#pragma once

#include "layout.h"
#include "scalars.h"

namespace spgpu {

// An operand of a batch. A stride of zero shares it among the members.
template <class T>
struct Batched {
  T* data = nullptr;
  i64 stride = 0;

  SPGPU_INLINE T* operator[](u32 member) const { return data + member * stride; }

  // The same memory. Each member must fill a whole number of Other.
  template <class Other>
  Batched<Other> as() const {
    return {reinterpret_cast<Other*>(data), stride * i64(sizeof(T)) / i64(sizeof(Other))};
  }

  bool is_aligned_to(size_t bytes) const {
    return (reinterpret_cast<u64>(data) | stride * sizeof(T)) % bytes == 0;
  }
};

// out = alpha * sum + beta * y, where alpha and y are optional.
template <class X>
struct Output {
  using Sum = SumOf<X>;

  Batched<X> out;
  Batched<const Sum> alpha, beta;
  Batched<const X> y;

  // The results from `index` on.
  template <int Count>
  SPGPU_INLINE Pack<X, Count> scaled(u32 member, i64 index, const Sum (&sums)[Count]) const {
    Sum totals[Count];
    for (int i = 0; i < Count; ++i) totals[i] = sums[i];
    if (alpha.data) {
      for (Sum& total : totals) total = *alpha[member] * total;
    }
    // As in BLAS, y is not read when beta is zero.
    if (y.data && !(*beta[member] == Sum{})) {
      for (int i = 0; i < Count; ++i)
        totals[i] += *beta[member] * convert<Sum>(y[member][index + i]);
    }
    Pack<X, Count> pack;
    for (int i = 0; i < Count; ++i) pack.elements[i] = convert<X>(totals[i]);
    return pack;
  }

  SPGPU_INLINE void store(u32 member, i64 index, Sum sum) const {
    out[member][index] = scaled<1>(member, index, {sum}).elements[0];
  }

  // On a GPU the place must be aligned to the whole pack.
  template <int Count>
  SPGPU_INLINE void store(u32 member, i64 index, const Sum (&sums)[Count]) const {
    write_only(out[member] + index, scaled(member, index, sums));
  }
};

// The product of values of type V with a block of type X.
template <class V, class X>
struct Product {
  using Sum = SumOf<X>;

  Batched<const V> values;
  Batched<const X> x;
  Output<X> output;
  Batched<Sum> partials;  // a row for each piece, or ELL's transposed sums
  i64 columns;
  bool conjugate;

  SPGPU_INLINE auto factor(V value) const {
    if constexpr (std::is_same_v<V, One>) {
      return value;
    } else {
      return conjugate_if(conjugate, convert<Sum>(value));
    }
  }

  // Takes the sum over one row of hack `h`.
  template <class View>
  SPGPU_INLINE void deliver(const View& view, u32 member, u32 h, u32 row, i64 column,
                            Sum sum) const {
    if (view.is_piece(h)) {
      partials[member][h * columns + column] = sum;
    } else if (row < view.rows) {
      output.store(member, row * columns + column, sum);
    }
  }

  // The same for neighbouring columns.
  template <class View, int Count>
  SPGPU_INLINE void deliver(const View& view, u32 member, u32 h, u32 row, i64 column,
                            const Sum (&sums)[Count]) const {
    if (view.is_piece(h)) {
      for (int c = 0; c < Count; ++c) partials[member][h * columns + column + c] = sums[c];
    } else if (row < view.rows) {
      output.store(member, row * columns + column, sums);
    }
  }

  // Adds up every `step`th piece of a split row, from its `first`.
  SPGPU_INLINE Sum sum_pieces(SplitRow split, u32 member, i64 column, u32 first, u32 step) const {
    Sum sum{};
    for (u32 h = split.first_piece + first; h < split.end_piece; h += step) {
      sum += partials[member][h * columns + column];
    }
    return sum;
  }
};

// out(i, j) = u[i] . v[j] at the stored entries, and zero in the padding.
template <class V, class X>
struct Sample {
  using Sum = SumOf<X>;

  Batched<const X> u, v;
  Batched<V> out;
  i64 columns;

  // What a slot gets in place of that sum.
  SPGPU_INLINE static Sum without_entry(bool stray) { return stray ? not_a_number<Sum>() : Sum{}; }
};

// The operations below are called once an element, or once a slot.

// Two unrelated operations in one launch, each over its own count of elements.
template <class First, class Second>
struct Together {
  First first;
  Second second;
  i64 first_count, second_count;

  SPGPU_INLINE void operator()(u32 member, i64 index) const {
    if (index < first_count) first(member, index);
    if (index < second_count) second(member, index);
  }
};

template <class T>
struct Clear {
  Batched<T> out;

  SPGPU_INLINE void operator()(u32 member, i64 index) const { out[member][index] = T{}; }
};

template <class X>
struct StoreEmptyRows {
  Output<X> output;

  SPGPU_INLINE void operator()(u32 member, i64 index) const { output.store(member, index, {}); }
};

// Copies the rows of x into the order of a pattern's listed columns. A row has `columns` of T,
// which stands for any type of its size.
template <class View, class T>
struct ListColumns {
  View views;
  Batched<const T> x;
  Batched<T> out;
  i64 columns;

  SPGPU_INLINE void operator()(u32 member, i64 index) const {
    const i64 row = views.member(member).column(index / columns);
    out[member][index] = x[member][row * columns + index % columns];
  }
};

// Adds atomically on a GPU. The CPU runs each member's additions on one thread.
template <class Sum>
SPGPU_INLINE void add_shared(Sum& total, Sum term) {
#ifdef __CUDA_ARCH__
  if constexpr (kIsComplex<Sum>) {
    atomicAdd(&total.real, term.real);
    atomicAdd(&total.imag, term.imag);
  } else {
    atomicAdd(&total, term);
  }
#else
  total += term;
#endif
}

// ELL's transposed product. The element after the sums turns NaN on a stray index.
template <class V, class X>
struct Scatter {
  using Sum = SumOf<X>;
  static constexpr bool kSlotsCollide = true;

  Product<V, X> product;
  i64 sum_count;

  SPGPU_INLINE void operator()(u32 member, Slot slot) const {
    Sum* sums = product.partials[member];
    if (slot.is_stray()) add_shared(sums[sum_count], not_a_number<Sum>());
    if (!slot.stored) return;
    const i64 columns = product.columns;
    const Sum factor = product.factor(product.values[member][slot.packed]);
    const X* x = product.x[member] + slot.row * columns;
    for (i64 c = 0; c < columns; ++c) {
      add_shared(sums[slot.column * columns + c], factor * convert<Sum>(x[c]));
    }
  }
};

template <class X>
struct StoreScattered {
  Output<X> output;
  Batched<SumOf<X>> sums;
  i64 sum_count;

  SPGPU_INLINE void operator()(u32 member, i64 index) const {
    output.store(member, index, sums[member][index] + sums[member][sum_count]);
  }
};

// Moves elements between CSR order and storage order. T stands for any type of its size.
template <class T>
struct Relayout {
  Batched<const T> in;
  Batched<T> out;
  u32 entries;
  bool to_packed;
  bool clears_padding;

  SPGPU_INLINE void operator()(u32 member, Slot slot) const {
    if (slot.stored && slot.position < entries) {
      out[member][to_packed ? slot.packed : slot.position] =
          read_only(in[member] + (to_packed ? slot.position : slot.packed));
    } else if (clears_padding) {
      out[member][slot.packed] = T{};
    }
  }
};

// Writes the row (axis 0) or the column (axis 1) of each slot.
struct Locate {
  Batched<u32> out;
  i64 axis;

  SPGPU_INLINE void operator()(u32 member, Slot slot) const {
    out[member][slot.packed] = axis == 0 ? slot.row : slot.column;
  }
};

}  // namespace spgpu
