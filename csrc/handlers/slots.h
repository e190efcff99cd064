// The handlers of the operations that treat slots one by one, for any back end.
#pragma once

#include "handlers/listed_columns.h"
#include "handlers/operands.h"

namespace spgpu {

template <class Backend>
ffi::Error sample_handler(typename Backend::Context context, ffi::AnyBuffer pattern,
                          ffi::AnyBuffer u, ffi::AnyBuffer v, ffi::Result<ffi::AnyBuffer> out,
                          ffi::Result<ffi::AnyBuffer> workspace, ffi::Span<const i64> layout) {
  return reporting_errors([&] {
    const Backend backend(context);
    const Sizes sizes = read_sizes(layout);
    require(u.dimensions().size() > 0, "u has no columns");
    const i64 columns = u.dimensions().back();
    Members::for_each(*out, 1, [&](const Members& members) {
      with_types(out->element_type(), u.element_type(), [&]<class V, class X>(V, X) {
        Sample<V, X> sample{members.typed<const X>(u, {sizes.rows, columns}),
                            members.typed<const X>(v, {sizes.columns, columns}),
                            members.typed<V>(*out, {sizes.slots}), columns};
        const auto space = members.typed<X>(*workspace, {sizes.listed_columns, columns});
        members.with_forward_view(sizes, pattern, [&](auto view) {
          sample.v = in_listed_order(backend, view, members.count(), sample.v, columns, space);
          backend.sample(view, members.count(), sample);
        });
      });
    });
  });
}

template <class Backend>
ffi::Error relayout_handler(typename Backend::Context context, ffi::AnyBuffer pattern,
                            ffi::AnyBuffer in, ffi::Result<ffi::AnyBuffer> out,
                            ffi::Span<const i64> layout, bool to_packed) {
  return reporting_errors([&] {
    const Backend backend(context);
    const Sizes sizes = read_sizes(layout);
    const i64 in_length = to_packed ? sizes.entries : sizes.packed_slots;
    const i64 out_length = to_packed ? sizes.packed_slots : sizes.entries;
    Members::for_each(*out, 1, [&](const Members& members) {
      with_width(ffi::ByteWidth(in.element_type()), [&]<class T>(T) {
        const Relayout<T> relayout{members.sized<const T>(in, {in_length}),
                                   members.sized<T>(*out, {out_length}), u32(sizes.entries),
                                   to_packed, to_packed && !sizes.follows_map};
        members.with_view(sizes, pattern, [&](const auto& view) {
          // The transposed walk never meets the padding of the forward direction.
          if (to_packed && sizes.follows_map) {
            backend.for_each_element(members.count(), out_length, Clear<T>{relayout.out});
          }
          backend.relayout(view, members.count(), relayout);
        });
      });
    });
  });
}

template <class Backend>
ffi::Error locate_handler(typename Backend::Context context, ffi::AnyBuffer pattern,
                          ffi::Result<ffi::AnyBuffer> out, ffi::Span<const i64> layout, i64 axis) {
  return reporting_errors([&] {
    const Backend backend(context);
    const Sizes sizes = read_sizes(layout);
    Members::for_each(*out, 1, [&](const Members& members) {
      const Locate locate{members.typed<u32>(*out, {sizes.slots}), axis};
      members.with_forward_view(sizes, pattern, [&](const auto& view) {
        backend.for_each_slot(view, members.count(), 1, locate);
      });
    });
  });
}

template <class Backend>
XLA_FFI_Error* sample_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = Backend::bind()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Attr<ffi::Span<const i64>>("layout")
                                   .To(sample_handler<Backend>, Backend::traits())
                                   .release();
  return handler->Call(frame);
}

template <class Backend>
XLA_FFI_Error* relayout_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = Backend::bind()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Attr<ffi::Span<const i64>>("layout")
                                   .template Attr<bool>("to_packed")
                                   .To(relayout_handler<Backend>, Backend::traits())
                                   .release();
  return handler->Call(frame);
}

template <class Backend>
XLA_FFI_Error* locate_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = Backend::bind()
                                   .template Arg<ffi::AnyBuffer>()
                                   .template Ret<ffi::AnyBuffer>()
                                   .template Attr<ffi::Span<const i64>>("layout")
                                   .template Attr<i64>("axis")
                                   .To(locate_handler<Backend>, Backend::traits())
                                   .release();
  return handler->Call(frame);
}

}  // namespace spgpu
