#include <string_view>

#include "handlers/operands.h"
#include "krylov/crew.cuh"
#include "krylov/methods.cuh"
#include "krylov/recurrence.h"
#include "krylov/tuning.cuh"

namespace spgpu {
namespace {

template <class V, class X>
struct Operands {
  Batched<const V> values;
  Batched<const X> b, scales;
  Batched<const RealOf<X>> gain, tolerance;
  Batched<const u32> limit;
  Batched<X> x, workspace;
  Batched<u32> iterations;
  Batched<RealOf<X>> residual;
};

template <class Method, class V, class X>
__global__ void __launch_bounds__(kCrewWarps<X>* kLanes, 1)
    run_recurrence(Hell<false> views, Operands<V, X> operands, CrewShape shape, u32 first_member) {
  const u32 member = first_member + blockIdx.y;
  const Hell<false> view = views.member(member);
  const u64 pitch = vector_pitch(view.rows);
  X* workspace = operands.workspace[member];
  X* sums = workspace + kMostVectors * pitch;
  X* vectors = shape.vectors == kNone ? workspace : in_shared_memory<X>(shape.vectors);

  Crew<V, X> crew(view, operands.values[member], shape, sums, sums + crew_sums(view.rows));
  const System<X> system{operands.b[member],
                         operands.scales[member],
                         vectors,
                         pitch,
                         *operands.gain[member],
                         squared(*operands.tolerance[member]),
                         int(*operands.limit[member])};
  const Progress<X> progress = Method::run(crew, system);
  crew.for_each([&](u32 i) { return [&, i, x = vectors[i]] { operands.x[member][i] = x; }; });
  if (crew.leads()) {
    *operands.iterations[member] = progress.iterations;
    *operands.residual[member] = sqrt(progress.squared_residual);
  }
}

template <class Method, class V, class X>
void launch_recurrence(cudaStream_t stream, const Hell<false>& view, i64 members,
                       const Operands<V, X>& operands) {
  const auto kernel = run_recurrence<Method, V, X>;
  const u64 room = allow_all_shared_memory(kernel);
  const auto [grid, shape] = shape_crew<X>(view, members, Method::kVectors, room);
  for (i64 first = 0; first < members; first += grid.members) {
    launch(stream, kernel, grid, view, operands, shape, first);
  }
}

// `preconditioner` is empty, or Jacobi's scales.
ffi::Error recurrence_handler(cudaStream_t stream, ffi::AnyBuffer pattern, ffi::AnyBuffer values,
                              ffi::AnyBuffer b, ffi::AnyBuffer gain, ffi::AnyBuffer tolerance,
                              ffi::AnyBuffer limit, ffi::RemainingArgs preconditioner,
                              ffi::Result<ffi::AnyBuffer> x, ffi::Result<ffi::AnyBuffer> iterations,
                              ffi::Result<ffi::AnyBuffer> residual,
                              ffi::Result<ffi::AnyBuffer> workspace, ffi::Span<const i64> layout,
                              std::string_view method) {
  return reporting_errors([&] {
    const Sizes sizes = read_sizes(layout);
    require(sizes.is_hell && !sizes.follows_map, "recurrences walk the forward direction of HELL");
    require(sizes.rows == sizes.columns && sizes.rows > 0, "the matrix must be square");
    const i64 rows = sizes.rows;
    Members::for_each(*x, 1, [&](const Members& members) {
      with_types(values.element_type(), b.element_type(), [&]<class V, class X>(V, X) {
        if constexpr (sizeof(X) == 2) {
          require(false, "recurrences run in single or double precision");
        } else {
          using Real = RealOf<X>;
          const Operands<V, X> operands{
              members.typed<const V>(values, {sizes.packed_slots}),
              members.typed<const X>(b, {rows}),
              preconditioner.size() ? members.typed<const X>(operand_at(preconditioner, 0), {rows})
                                    : Batched<const X>{},
              members.typed<const Real>(gain, {1}),
              members.typed<const Real>(tolerance, {1}),
              members.typed<const u32>(limit, {1}),
              members.typed<X>(*x, {rows}),
              members.typed<X>(*workspace,
                               {recurrence_workspace(rows, gather_workspace_rows(sizes))}),
              members.typed<u32>(*iterations, {1}),
              members.typed<Real>(*residual, {1})};
          const auto view = members.view<Hell<false>>(sizes, pattern);
          if (method == "cg") return launch_recurrence<Cg>(stream, view, members.count(), operands);
          require(method == "bicgstab", "no such recurrence");
          launch_recurrence<Bicgstab>(stream, view, members.count(), operands);
        }
      });
    });
  });
}

}  // namespace

XLA_FFI_Error* recurrence_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = ffi::Ffi::Bind()
                                   .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                   .Arg<ffi::AnyBuffer>()
                                   .Arg<ffi::AnyBuffer>()
                                   .Arg<ffi::AnyBuffer>()
                                   .Arg<ffi::AnyBuffer>()
                                   .Arg<ffi::AnyBuffer>()
                                   .Arg<ffi::AnyBuffer>()
                                   .RemainingArgs()
                                   .Ret<ffi::AnyBuffer>()
                                   .Ret<ffi::AnyBuffer>()
                                   .Ret<ffi::AnyBuffer>()
                                   .Ret<ffi::AnyBuffer>()
                                   .Attr<ffi::Span<const i64>>("layout")
                                   .Attr<std::string_view>("method")
                                   .To(recurrence_handler, {ffi::Traits::kCmdBufferCompatible})
                                   .release();
  return handler->Call(frame);
}

}  // namespace spgpu
