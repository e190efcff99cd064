// The handlers of the product, with values and without, for any back end.
#pragma once

#include "handlers/listed_columns.h"
#include "handlers/operands.h"

namespace spgpu {

// `scaling` is empty, or alpha, or alpha, beta and y.
template <class X>
Output<X> read_output(const Members& members, ffi::AnyBuffer out, ffi::RemainingArgs scaling,
                      i64 rows, i64 columns) {
  Output<X> output{members.typed<X>(out, {rows, columns}), {}, {}, {}};
  if (scaling.size() > 0) output.alpha = members.typed<const SumOf<X>>(operand_at(scaling, 0), {1});
  if (scaling.size() > 1) {
    output.beta = members.typed<const SumOf<X>>(operand_at(scaling, 1), {1});
    output.y = members.typed<const X>(operand_at(scaling, 2), {rows, columns});
  }
  return output;
}

template <class Backend, class View, class V, class X>
void gather(const Backend& backend, const Sizes& sizes, View view, i64 members,
            Product<V, X> product) {
  const i64 empty = sizes.skips_rows ? view.rows * product.columns : 0;
  product.x = in_listed_order(backend, view, members, product.x, product.columns, product.partials,
                              product.output, empty);
  product.partials.data += sizes.listed_columns * product.columns;
  backend.multiply(view, members, product);
}

template <class Backend, class V, class X>
void scatter(const Backend& backend, const Ell& view, i64 members, const Product<V, X>& product) {
  const i64 sums = view.columns * product.columns;
  backend.for_each_element(members, sums + 1, Clear<SumOf<X>>{product.partials});
  backend.for_each_slot(view, members, product.columns, Scatter<V, X>{product, sums});
  backend.for_each_element(members, sums,
                           StoreScattered<X>{product.output, product.partials, sums});
}

// `scatters` asks for the transposed product of an ELL matrix.
template <class Backend>
ffi::Error product_handler(typename Backend::Context context, ffi::AnyBuffer pattern,
                           ffi::AnyBuffer values, ffi::AnyBuffer x, ffi::RemainingArgs scaling,
                           ffi::Result<ffi::AnyBuffer> out, ffi::Result<ffi::AnyBuffer> workspace,
                           ffi::Span<const i64> layout, bool conjugate, bool scatters) {
  return reporting_errors([&] {
    const Backend backend(context);
    const Sizes sizes = read_sizes(layout);
    require(!(scatters && sizes.is_hell), "only ELL scatters");
    const i64 x_rows = scatters ? sizes.rows : sizes.columns;
    const i64 out_rows = scatters ? sizes.columns : sizes.rows;
    const i64 workspace_rows = scatters ? out_rows + 1 : gather_workspace_rows(sizes);

    Members::for_each(*out, 2, [&](const Members& members) {
      with_types(values.element_type(), x.element_type(), [&]<class V, class X>(V, X) {
        const i64 columns = out->dimensions().back();
        const Product<V, X> product{members.typed<const V>(values, {sizes.packed_slots}),
                                    members.typed<const X>(x, {x_rows, columns}),
                                    read_output<X>(members, *out, scaling, out_rows, columns),
                                    members.typed<SumOf<X>>(*workspace, {workspace_rows, columns}),
                                    columns,
                                    conjugate};
        if (scatters) {
          return scatter(backend, members.view<Ell>(sizes, pattern), members.count(), product);
        }
        members.with_view(sizes, pattern, [&](const auto& view) {
          gather(backend, sizes, view, members.count(), product);
        });
      });
    });
  });
}

// Adds up the elements of `x` that each row of a HELL pattern lists.
template <class Backend>
ffi::Error sum_handler(typename Backend::Context context, ffi::AnyBuffer pattern, ffi::AnyBuffer x,
                       ffi::Result<ffi::AnyBuffer> out, ffi::Result<ffi::AnyBuffer> workspace,
                       ffi::Span<const i64> layout) {
  return reporting_errors([&] {
    const Backend backend(context);
    const Sizes sizes = read_sizes(layout);
    require(sizes.is_hell && !sizes.follows_map, "sums walk the forward direction of HELL");
    Members::for_each(*out, 1, [&](const Members& members) {
      with_types(x.element_type(), x.element_type(), [&]<class X>(auto, X) {
        static constexpr One kOne;
        const Product<One, X> product{
            {&kOne},
            members.typed<const X>(x, {sizes.columns}),
            {members.typed<X>(*out, {sizes.rows}), {}, {}, {}},
            members.typed<SumOf<X>>(*workspace, {gather_workspace_rows(sizes)}),
            1,
            false};
        gather(backend, sizes, members.view<Hell<false>>(sizes, pattern), members.count(), product);
      });
    });
  });
}

template <class Backend>
XLA_FFI_Error* product_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = Backend::bind()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Arg<ffi::AnyBuffer>()
                                   .RemainingArgs()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Attr<ffi::Span<const i64>>("layout")
                                   .template Attr<bool>("conjugate")
                                   .template Attr<bool>("scatters")
                                   .To(product_handler<Backend>, Backend::traits())
                                   .release();
  return handler->Call(frame);
}

template <class Backend>
XLA_FFI_Error* sum_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = Backend::bind()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Attr<ffi::Span<const i64>>("layout")
                                   .To(sum_handler<Backend>, Backend::traits())
                                   .release();
  return handler->Call(frame);
}

}  // namespace spgpu
