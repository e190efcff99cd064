// The CPU's loops, on XLA's thread pool.
#pragma once

#include <functional>
#include <initializer_list>

#include "cpu/locate.h"
#include "cpu/multiply_block.h"
#include "cpu/multiply_vector.h"
#include "cpu/sample.h"
#include "huge_pages.h"
#include "xla/ffi/api/ffi.h"

namespace spgpu {

class Cpu {
 public:
  using Context = xla::ffi::ThreadPool;

  static auto bind() { return xla::ffi::Ffi::Bind().Ctx<Context>(); }
  static std::initializer_list<xla::ffi::Traits> traits() { return {}; }

  explicit Cpu(Context& pool) : pool_(pool) {}

  template <class Operation>
  void for_each_element(i64 members, i64 count, const Operation& operation) const {
    parallel_for(members, count, count, [&](i64 member, i64 begin, i64 end) {
      for (i64 index = begin; index < end; ++index) operation(member, index);
    });
  }

  // `cost` is the work of one slot, in multiplications.
  template <class View, class Operation>
  void for_each_slot(const View& views, i64 members, i64 cost, const Operation& operation) const {
    constexpr bool in_one_part = requires { Operation::kSlotsCollide; };
    const i64 parts = in_one_part ? 1 : views.hacks;
    parallel_for(members, parts, views.slots * cost, [&](i64 member, i64 begin, i64 end) {
      const View view = views.member(member);
      const Operation local = operation;  // which no store can alias
      for (u32 h = begin; h < (in_one_part ? view.hacks : end); ++h) {
        const Hack hack = view.hack(h);
        for (u32 lane = 0; lane < hack.lanes; ++lane) {
          Lane(view, h, hack, lane).walk(0, 1, [&](Slot slot) { local(member, slot); });
        }
      }
    });
  }

  template <class View>
  void for_each_slot(const View& views, i64 members, i64, const Locate& locate) const {
    prefer_huge_pages(locate.out, members, views.slots);
    parallel_for(members, views.hacks, views.slots, [&](i64 member, i64 begin, i64 end) {
      locate_hacks(views.member(member), begin, end, locate.axis, locate.out[member]);
    });
  }

  template <class View, class T>
  void relayout(const View& views, i64 members, const Relayout<T>& operation) const {
    prefer_huge_pages(operation.out, members,
                      operation.to_packed ? views.slots : operation.entries);
    for_each_slot(views, members, 1, operation);
  }

  template <class View, class V, class X>
  void sample(const View& views, i64 members, const Sample<V, X>& sample) const {
    prefer_huge_pages(sample.out, members, views.slots);
    parallel_for(members, views.hacks, views.slots * sample.columns,
                 [&](i64 member, i64 begin, i64 end) {
                   sample_hacks(views.member(member), member, begin, end, sample);
                 });
  }

  template <class View, class V, class X>
  void multiply(const View& views, i64 members, const Product<V, X>& product) const {
    const i64 columns = product.columns;
    const i64 work = (i64{views.slots} + views.rows) * columns;
    prefer_huge_pages(product.output.out, members, views.rows * columns);
    parallel_for(members, views.hacks, work, [&](i64 member, i64 begin, i64 end) {
      if (columns == 1) {
        multiply_vector(views.member(member), member, begin, end, product);
      } else if constexpr (!std::is_same_v<V, One>) {
        multiply_block(views.member(member), member, begin, end, product);
      }
    });
    if constexpr (!std::is_same_v<View, Ell>) {
      for_each_element(members, views.split_rows * columns, [&](i64 member, i64 index) {
        const View view = views.member(member);
        const SplitRow split = view.split_row(index / columns);
        if (split.row >= view.rows) return;
        const i64 column = index % columns;
        product.output.store(member, split.row * columns + column,
                             product.sum_pieces(split, member, column, 0, 1));
      });
    }
  }

 private:
  // A large result is fresh memory.
  template <class T>
  static void prefer_huge_pages(Batched<T> out, i64 members, i64 count) {
    spgpu::prefer_huge_pages(out.data, out[members - 1] + count);
  }

  // Covers items [0, count) of every member with calls `run(member, begin, end)`. `work` is one
  // member's, in multiplications.
  void parallel_for(i64 members, i64 count, i64 work,
                    const std::function<void(i64, i64, i64)>& run) const;

  Context& pool_;
};

}  // namespace spgpu
