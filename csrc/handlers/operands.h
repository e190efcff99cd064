// From XLA's untyped buffers to checked, typed operands.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "operations.h"
#include "xla/ffi/api/ffi.h"

namespace spgpu {

namespace ffi = xla::ffi;

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

// Runs a handler's body. XLA cannot take an exception.
template <class Body>
ffi::Error reporting_errors(Body&& body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jax_spgpu: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_spgpu: ") + error.what());
  }
}

inline ffi::AnyBuffer operand_at(ffi::RemainingArgs operands, size_t index) {
  auto buffer = operands.get<ffi::AnyBuffer>(index);
  require(buffer.has_value(), "an operand is missing");
  return *buffer;
}

template <class T>
inline constexpr ffi::DataType kDataType = ffi::DataType::INVALID;
template <>
inline constexpr ffi::DataType kDataType<u32> = ffi::DataType::S32;
template <>
inline constexpr ffi::DataType kDataType<Float16> = ffi::DataType::F16;
template <>
inline constexpr ffi::DataType kDataType<BFloat16> = ffi::DataType::BF16;
template <>
inline constexpr ffi::DataType kDataType<float> = ffi::DataType::F32;
template <>
inline constexpr ffi::DataType kDataType<double> = ffi::DataType::F64;
template <>
inline constexpr ffi::DataType kDataType<Complex<float>> = ffi::DataType::C64;
template <>
inline constexpr ffi::DataType kDataType<Complex<double>> = ffi::DataType::C128;

// Calls `run(V{}, X{})` for values of type V and dense operands of type X.
template <class Run>
void with_types(ffi::DataType values, ffi::DataType dense, Run&& run) {
  const auto attempt = [&]<class V, class X>(V v, X x) {
    const bool matches = values == kDataType<V> && dense == kDataType<X>;
    if (matches) run(v, x);
    return matches;
  };
  require(attempt(float{}, float{}) || attempt(double{}, double{}) || attempt(float{}, double{}) ||
              attempt(Float16{}, Float16{}) || attempt(Float16{}, float{}) ||
              attempt(BFloat16{}, BFloat16{}) || attempt(BFloat16{}, float{}) ||
              attempt(Complex<float>{}, Complex<float>{}) ||
              attempt(Complex<double>{}, Complex<double>{}),
          "no kernel for this pair of types");
}

inline Sizes read_sizes(ffi::Span<const i64> fields) {
  Sizes s;
  require(fields.size() * sizeof(i64) == sizeof s, "the layout is from another version");
  for (const i64 field : fields) require(0 <= field && field <= kMaxCount, "size out of range");
  std::memcpy(&s, fields.begin(), sizeof s);
  const bool hacks_fit =
      s.is_hell
          ? s.hacks <= kMaxHacks && (s.rows || !s.hacks) && s.map_lines * kLanes <= s.slots &&
                s.pieces <= s.hacks && (s.pieces || !s.split_rows) && s.listed_columns <= s.columns
          : s.slots == ell_pitch(s.rows) * s.depth && !s.has_map && !s.map_lines &&
                !s.listed_columns && s.hacks == i64(ceil_div(s.rows, kLanes));
  const bool slots_fit =
      s.follows_map ? s.has_map && (s.packed_slots || !s.slots) : s.packed_slots == s.slots;
  require(hacks_fit && slots_fit, "the layout's sizes contradict each other");
  return s;
}

// Consecutive members along the last batch axis: what one launch works on.
//
// Every buffer starts with the same number of batch axes, each as long as the result's or 1.
class Members {
 public:
  // Calls `run` with every such group of the result, which has `core_rank` more axes.
  template <class Run>
  static void for_each(ffi::AnyBuffer result, size_t core_rank, Run&& run) {
    require(result.dimensions().size() > core_rank, "the result has no batch axis");
    if (result.element_count() == 0) return;
    Members members(result);
    members.batch_ = result.dimensions().first(result.dimensions().size() - core_rank);
    i64 total = 1;
    for (const i64 length : members.batch_) total *= length;
    const i64 last = members.batch_.back();
    for (; members.first_ < total; members.first_ += members.count_) {
      members.count_ = std::min(kMostAtOnce, last - members.first_ % last);
      run(members);
    }
  }

  i64 count() const { return count_; }

  template <class T>
  Batched<T> typed(ffi::AnyBuffer buffer, std::initializer_list<i64> core) const {
    require(buffer.element_type() == kDataType<std::remove_const_t<T>>, "wrong operand type");
    return sized<T>(buffer, core);
  }

  // For operands whose elements are only copied.
  template <class T>
  Batched<T> sized(ffi::AnyBuffer buffer, std::initializer_list<i64> core) const {
    const auto shape = buffer.dimensions();
    require(ffi::ByteWidth(buffer.element_type()) == sizeof(T), "wrong operand width");
    require(shape.size() == batch_.size() + core.size() &&
                std::equal(core.begin(), core.end(), shape.begin() + batch_.size()),
            "an operand's shape does not fit the layout");
    require(!std::is_const_v<T> || !overlaps_result(buffer), "an operand overlaps the result");
    i64 stride = 1, offset = 0, rest = first_;
    for (const i64 length : core) stride *= length;
    const i64 member_stride = shape[batch_.size() - 1] == 1 ? 0 : stride;
    for (size_t axis = batch_.size(); axis-- > 0;) {
      require(shape[axis] == 1 || shape[axis] == batch_[axis], "batch axes do not broadcast");
      offset += rest % batch_[axis] % shape[axis] * stride;
      rest /= batch_[axis];
      stride *= shape[axis];
    }
    return {static_cast<T*>(buffer.untyped_data()) + offset, member_stride};
  }

  template <class View>
  View view(const Sizes& sizes, ffi::AnyBuffer pattern) const {
    const auto words = typed<const u32>(pattern, {i64(Sections(sizes).words)});
    return View(sizes, words.data, words.stride);
  }

  // Calls `run` with the view that `sizes` describes.
  template <class Run>
  void with_view(const Sizes& sizes, ffi::AnyBuffer pattern, Run&& run) const {
    if (sizes.follows_map) return run(view<Hell<true>>(sizes, pattern));
    with_forward_view(sizes, pattern, run);
  }

  template <class Run>
  void with_forward_view(const Sizes& sizes, ffi::AnyBuffer pattern, Run&& run) const {
    require(!sizes.follows_map, "this operation walks the forward direction");
    if (sizes.is_hell) return run(view<Hell<false>>(sizes, pattern));
    run(view<Ell>(sizes, pattern));
  }

 private:
  static constexpr i64 kMostAtOnce = 65535;  // CUDA's limit on a grid's second dimension

  explicit Members(ffi::AnyBuffer result) : result_(result) {}

  bool overlaps_result(ffi::AnyBuffer buffer) const {
    const auto start = [](ffi::AnyBuffer b) { return reinterpret_cast<u64>(b.untyped_data()); };
    return std::max(start(buffer), start(result_)) <
           std::min(start(buffer) + buffer.size_bytes(), start(result_) + result_.size_bytes());
  }

  ffi::AnyBuffer result_;
  ffi::Span<const i64> batch_;
  i64 first_ = 0, count_ = 0;
};

}  // namespace spgpu
