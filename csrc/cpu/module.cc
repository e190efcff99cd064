#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "analysis/analysis.h"
#include "analysis/fingerprint.h"
#include "analysis/widening.h"
#include "handlers/targets.h"
#include "scalars.h"

namespace nb = nanobind;

namespace spgpu {

class Cpu;

namespace {

using Indices = nb::ndarray<const std::int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class Element, class T>
nb::object to_numpy(Array<T> array) {
  const size_t count = array.size() * sizeof(T) / sizeof(Element);
  void* data = array.release();
  const nb::capsule owner(data, [](void* memory) noexcept { std::free(memory); });
  return nb::cast(nb::ndarray<nb::numpy, Element>(data, {count}, owner));
}

using SizeFields = std::array<i64, sizeof(Sizes) / sizeof(i64)>;

// The fields of Python's `Walk`.
nb::tuple describe(const Sizes& sizes) {
  return nb::make_tuple(nb::tuple(nb::cast(same_bits<SizeFields>(sizes))), Sections(sizes).words,
                        sizes.listed_columns, gather_workspace_rows(sizes));
}

nb::tuple export_pattern(Pattern pattern) {
  return nb::make_tuple(describe(pattern.sizes), to_numpy<std::int32_t>(std::move(pattern.words)));
}

nb::tuple describe_ell(i64 rows, i64 columns, i64 depth, i64 entries, bool has_starts) {
  Sizes sizes{};
  sizes.rows = rows;
  sizes.columns = columns;
  sizes.entries = entries;
  sizes.slots = sizes.packed_slots = ell_pitch(rows) * depth;
  sizes.hacks = ceil_div(rows, kLanes);
  sizes.depth = depth;
  sizes.has_starts = has_starts;
  return describe(sizes);
}

// The description and the slots of a transposed direction that gets values of its own.
nb::tuple describe_unmapped(SizeFields fields) {
  Sizes sizes = same_bits<Sizes>(fields);
  sizes.follows_map = false;
  sizes.packed_slots = sizes.slots;
  return nb::make_tuple(describe(sizes), sizes.slots);
}

Csr view_csr(u32 columns, const Indices& starts, const Indices& indices) {
  if (starts.size() == 0 || size_t(starts(starts.size() - 1)) != indices.size()) {
    throw std::invalid_argument("the CSR arrays do not fit together");
  }
  return {u32(starts.size() - 1), columns, reinterpret_cast<const u32*>(starts.data()),
          reinterpret_cast<const u32*>(indices.data())};
}

// The fields of Python's `Fingerprint`.
nb::tuple fingerprint(u32 columns, Indices starts, Indices indices) {
  const Csr csr = view_csr(columns, starts, indices);
  const Fingerprint taken = [&] {
    const nb::gil_scoped_release unlocked;
    return take_fingerprint(csr);
  }();
  return nb::make_tuple(taken.forward, taken.transposed, taken.has_diagonal);
}

// Takes valid CSR arrays without duplicates. Returns the packed bytes, then each direction's
// description and words.
nb::tuple analyse_hell(u32 columns, Indices starts, Indices indices, Bytes values, size_t width,
                       bool sorted) {
  if (values.size() != indices.size() * width) {
    throw std::invalid_argument("the values do not fit the indices");
  }
  Csr csr = view_csr(columns, starts, indices);
  csr.sorted = sorted;
  Analysis analysis = [&] {
    const nb::gil_scoped_release unlocked;
    return analyse(csr, values.data(), width);
  }();
  return nb::make_tuple(to_numpy<std::uint8_t>(std::move(analysis.packed)),
                        export_pattern(std::move(analysis.forward)),
                        export_pattern(std::move(analysis.transposed)));
}

// The description and words of the forward direction alone.
nb::tuple analyse_sums(u32 columns, Indices starts, Indices indices) {
  const Csr csr = view_csr(columns, starts, indices);
  return export_pattern([&] {
    const nb::gil_scoped_release unlocked;
    return analyse_rows(csr);
  }());
}

// The description, the entries and the packed slots that suit all of these.
nb::tuple describe_common(const std::vector<SizeFields>& fields) {
  std::vector<Sizes> each(fields.size());
  std::ranges::transform(fields, each.begin(), same_bits<Sizes, SizeFields>);
  const Sizes common = common_sizes(each);
  return nb::make_tuple(describe(common), common.entries, common.packed_slots);
}

// `to` must be the common sizes of `from` and others.
nb::object widen_words(Indices words, SizeFields from, SizeFields to) {
  return to_numpy<std::int32_t>(widen(reinterpret_cast<const u32*>(words.data()),
                                      same_bits<Sizes>(from), same_bits<Sizes>(to)));
}

}  // namespace
}  // namespace spgpu

NB_MODULE(_cpu, module) {
  module.attr("BUILD") = SPGPU_BUILD;
  module.def("targets", &spgpu::targets<spgpu::Cpu>);
  module.def("ell_pitch", &spgpu::ell_pitch);
  module.def("describe_ell", &spgpu::describe_ell);
  module.def("describe_unmapped", &spgpu::describe_unmapped);
  module.def("fingerprint", &spgpu::fingerprint);
  module.def("analyse_hell", &spgpu::analyse_hell);
  module.def("analyse_sums", &spgpu::analyse_sums);
  module.def("describe_common", &spgpu::describe_common);
  module.def("widen_words", &spgpu::widen_words);
  module.attr("MAX_COUNT") = spgpu::kMaxCount;
}
