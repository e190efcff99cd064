// The product with one vector on the GPU: a thread for each lane of a hack.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/lines.cuh"

namespace spgpu {

// Lines whose loads a thread issues together.
template <class X>
inline constexpr int kLinesInFlight = sizeof(X) > 8 ? 4 : 8;

// Well past the hacks that a large GPU holds at once.
inline constexpr u32 kHeadersAhead = 32768;

// The choices that a launch makes at run time.
struct Schedule {
  u32 team_shift;
  u32 hacks_per_warp;
  u32 kept_share;  // of the matrix, in 2^32nds: what may stay in L2 for the next product
  bool backwards;

  __device__ u32 block() const { return backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x; }

  // Multiples of the golden ratio spread the kept blocks evenly over the launch.
  __device__ bool keeps() const { return block() * 0x9e3779b9u <= kept_share; }
};

// The sum over this thread's row of a hack, which is whole on the row's first thread. The whole
// block makes the call, or with no teams the whole warp.
template <bool Deep, class View, class V, class X, class Access>
__device__ __forceinline__ SumOf<X> sum_row(const View& view, const Hack& hack,
                                            const Product<V, X>& product, u32 member, Teammate self,
                                            u32 team_shift, Access stream, bool idle) {
  using Sum = SumOf<X>;
  constexpr int kLines = kLinesInFlight<X>;
  const u32 first_line = self.part * kLines;
  const V* values = product.values[member];
  const auto gather = stream.gather_from(product.x[member], hack);
  // The transposed direction streams its map, and gathers the values by it.
  auto* slots = [&] {
    if constexpr (View::kMapped) {
      return opaque(view.map + hack.slot(first_line, self.lane));
    } else {
      return opaque(values + hack.slot(first_line, self.lane));
    }
  }();

  if constexpr (Deep && sizeof(V) == 2 && std::is_same_v<View, Hell<false>>) {
    // Narrow values leave too few bytes in flight to fill the memory bus.
    const u32 line = kLines + 2 * self.lane;
    if (hack.depth > 3 * kLines && line < hack.depth && self.part == 0)
      prefetch(values + hack.slot(line, 0));
  }

  Sum sum{};
  hack.with_offsets([&](const auto* block) {
    block = opaque(block + (first_line * hack.block_stride + hack.block_lane(self.lane)));
    const auto add_lines = [&]<int Count>(std::integral_constant<int, Count>) {
      u32 offsets[Count];
      V factors[Count];
      X gathered[Count];
#pragma unroll
      for (u64 i = 0; i < Count; ++i)
        offsets[i] = stream.template load<true>(block + i * hack.block_stride);
#pragma unroll
      for (u64 i = 0; i < Count; ++i) {
        const auto slot = stream.template load<View::kMapped>(slots + i * hack.slot_stride);
        if constexpr (View::kMapped) {
          factors[i] = read_only(values + view.follow_map(hack, slot));
        } else {
          factors[i] = slot;
        }
      }
      stream.end_loads();
#pragma unroll
      for (int i = 0; i < Count; ++i) gathered[i] = gather(offsets[i]);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (offsets[i] < hack.limit) {
          sum += product.factor(factors[i]) * convert<Sum>(gathered[i]);
        } else if (View::is_stray(offsets[i])) {
          sum = not_a_number<Sum>();
        }
      }
    };

    const u32 step = kLines << team_shift;
    int left = idle ? 0 : hack.depth - first_line;
#pragma unroll 1
    for (; left >= kLines; left -= step) {
      add_lines(std::integral_constant<int, kLines>());
      block += step * hack.block_stride;
      slots += step * hack.slot_stride;
    }
    if (left > 0) with_constant<1, kLines - 1>(left, add_lines);
  });

  if (team_shift > 0) sum = sum_team(sum, self.part, team_shift);
  return sum_lanes(sum, hack.spread);
}

// Multiplies one lane of hack `h`, or this warp's part of that lane.
template <bool Deep, class View, class V, class X, class Access>
__device__ __forceinline__ void multiply_lane(const View& view, const Product<V, X>& product,
                                              u32 member, u32 h, Teammate self, u32 team_shift,
                                              Access stream, bool idle) {
  const Hack hack = view.hack(h);
  const u32 row = view.row(h, hack.seat(self.lane));
  idle |= self.lane >= hack.lanes;
  const auto sum = sum_row<Deep>(view, hack, product, member, self, team_shift, stream, idle);
  if (!idle && self.leads_row(hack)) product.deliver(view, member, h, row, 0, sum);
}

// The forward direction of a HELL matrix, as opposed to the sums of an assembly.
template <class View, class V>
inline constexpr bool kIsForwardHell = std::is_same_v<View, Hell<false>> && !std::is_same_v<V, One>;

// Any pattern. Registers are capped where more warps in flight pay better than more loads in each.
template <class View, class V, class X>
__global__ void __maxnreg__((sizeof(X) > 4             ? 64
                             : kIsForwardHell<View, V> ? 40
                                                       : 48))
    multiply_hacks(View views, Product<V, X> product, Schedule schedule) {
  if (views.is_piece(0)) let_next_kernel_start();
  product.columns = 1;
  const Teammate self(schedule.block(), schedule.team_shift);
  // ELL's last hack may lack lanes, and wide types lack the registers to load first.
  constexpr bool kLoadsFirst = (View::kMapped || kIsForwardHell<View, V>) && sizeof(X) <= 4;
  const Streaming<View::kMapped, kLoadsFirst> stream(schedule.keeps());
  multiply_lane<true>(views.member(blockIdx.y), product, blockIdx.y,
                      lesser(self.team, views.hacks - 1), self, schedule.team_shift, stream,
                      self.team >= views.hacks);
}

// One matrix of short rows times one vector. Setting up a hack costs more than its few lines, so
// this drops batches and teams, and fits more warps.
template <class View, class V, class X>
__global__ void __maxnreg__(kIsComplex<X>                    ? 64
                            : View::kMapped || sizeof(X) > 4 ? 40
                                                             : 32)
    multiply_shallow_hacks(View view, Product<V, X> product, Schedule schedule) {
  product.columns = 1;
  const Teammate self(schedule.block(), 0);
  const Streaming<View::kMapped || kIsForwardHell<View, V>, false> stream(schedule.keeps());
  const u32 first = self.team * schedule.hacks_per_warp;
  const u32 end = lesser(first + schedule.hacks_per_warp, view.hacks);
  if constexpr (!std::is_same_v<View, Ell>) {
    // Fetches the headers of a block that starts a little later.
    const u32 later =
        first + (schedule.backwards ? -kHeadersAhead : kHeadersAhead) + 2 * threadIdx.x;
    if (threadIdx.x < 4 && later < view.hacks) prefetch(view.header(later));
  }
#pragma unroll 1
  for (u32 h = first; h < end; ++h)
    multiply_lane<false>(view, product, 0, h, self, 0, stream, false);
}

// A warp for each column of each split row. It may start while the pieces are still under way.
template <class View, class V, class X>
__global__ void add_pieces(View views, Product<V, X> product) {
  const Teammate self(blockIdx.x, 0);
  const i64 columns = product.columns, column = self.team % columns;
  const u32 index = lesser<i64>(self.team / columns, views.split_rows - 1);
  const SplitRow split = views.member(blockIdx.y).split_row(index);
  wait_for_previous_kernel();
  if (self.team >= views.split_rows * columns || split.row >= views.rows) return;
  const auto part = product.sum_pieces(split, blockIdx.y, column, self.lane, kLanes);
  const auto sum = sum_lanes(part, kMaxSpread);
  if (self.lane == 0) product.output.store(blockIdx.y, split.row * columns + column, sum);
}

}  // namespace spgpu
