// out = alpha op(a) x + beta out, by cuBLAS on XLA's stream.
//
// `a` is row-major, so cuBLAS sees its transpose. Each vector of `x` and `out` is contiguous, so
// cuBLAS sees them as columns.
#include "cublas/gemv.h"

#include <memory>

#include "cublas/handles.h"
#include "handlers/operands.h"

namespace spgpu {
namespace {

// Calls `run` with our type, cuBLAS's, and its two routines.
template <class Run>
void with_routines(ffi::DataType type, Run&& run) {
  if (type == ffi::DataType::F32) {
    run(float{}, float{1}, SPGPU_CUBLAS(cublasSgemv_v2_64),
        SPGPU_CUBLAS(cublasSgemmStridedBatched_64));
  } else if (type == ffi::DataType::F64) {
    run(double{}, double{1}, SPGPU_CUBLAS(cublasDgemv_v2_64),
        SPGPU_CUBLAS(cublasDgemmStridedBatched_64));
  } else if (type == ffi::DataType::C64) {
    run(Complex<float>{}, cuComplex{1, 0}, SPGPU_CUBLAS(cublasCgemv_v2_64),
        SPGPU_CUBLAS(cublasCgemmStridedBatched_64));
  } else {
    run(Complex<double>{}, cuDoubleComplex{1, 0}, SPGPU_CUBLAS(cublasZgemv_v2_64),
        SPGPU_CUBLAS(cublasZgemmStridedBatched_64));
  }
}

// Sets all of a handle's state, so that no call inherits another's.
void prepare(cublasHandle_t handle, cudaStream_t stream, ffi::AnyBuffer workspace,
             bool scalars_on_device, bool atomics, int math) {
  constexpr size_t kAlignment = 256;
  void* start = workspace.untyped_data();
  size_t bytes = workspace.size_bytes();
  require(std::align(kAlignment, 1, start, bytes), "the workspace is too small");
  SPGPU_CUBLAS(cublasSetStream_v2)(handle, stream);  // first, as it resets the workspace
  SPGPU_CUBLAS(cublasSetWorkspace_v2)(handle, start, bytes);
  SPGPU_CUBLAS(cublasSetPointerMode_v2)(
      handle, scalars_on_device ? CUBLAS_POINTER_MODE_DEVICE : CUBLAS_POINTER_MODE_HOST);
  SPGPU_CUBLAS(cublasSetAtomicsMode)(handle,
                                     atomics ? CUBLAS_ATOMICS_ALLOWED : CUBLAS_ATOMICS_NOT_ALLOWED);
  SPGPU_CUBLAS(cublasSetMathMode)(handle, static_cast<cublasMath_t>(math));
}

// `scaling` is empty, or alpha and beta, or those and y, which shares the buffer of `out`.
ffi::Error gemv_handler(cudaStream_t stream, ffi::AnyBuffer a, ffi::AnyBuffer x,
                        ffi::RemainingArgs scaling, ffi::Result<ffi::AnyBuffer> out,
                        ffi::Result<ffi::AnyBuffer> workspace, bool transposed, bool atomics,
                        std::int32_t math) {
  return reporting_errors([&] {
    Members::for_each(*out, 2, [&](const Members& members) {
      require(x.dimensions().size() > 0 && x.dimensions().back() > 0, "x is empty");
      const i64 inputs = x.dimensions().back(), outputs = out->dimensions().back();
      const i64 vectors = out->dimensions().last(2).front();
      const i64 row_length = transposed ? outputs : inputs;
      const cublasOperation_t operation = transposed ? CUBLAS_OP_N : CUBLAS_OP_T;

      const BorrowedHandle borrowed;
      const cublasHandle_t handle = borrowed;
      prepare(handle, stream, *workspace, scaling.size() > 0, atomics, math);

      with_routines(a.element_type(), [&]<class T, class Blas>(T, Blas one, auto gemv, auto gemm) {
        const auto blas = [&](ffi::AnyBuffer buffer, std::initializer_list<i64> core) {
          return members.typed<const T>(buffer, core).template as<const Blas>();
        };
        const Blas zero{};
        const Blas* alpha = scaling.size() ? blas(operand_at(scaling, 0), {1}).data : &one;
        const Blas* beta = scaling.size() ? blas(operand_at(scaling, 1), {1}).data : &zero;
        const auto [matrix, matrix_stride] = blas(a, {inputs * outputs});
        const auto [input, input_stride] = blas(x, {vectors, inputs});
        const auto [output, output_stride] =
            members.typed<T>(*out, {vectors, outputs}).template as<Blas>();

        if (vectors == 1 && members.count() == 1) {
          gemv(handle, operation, row_length, transposed ? inputs : outputs, alpha, matrix,
               row_length, input, 1, beta, output, 1);
        } else {
          gemm(handle, operation, CUBLAS_OP_N, outputs, vectors, inputs, alpha, matrix, row_length,
               matrix_stride, input, inputs, input_stride, beta, output, outputs, output_stride,
               members.count());
        }
      });
    });
  });
}

}  // namespace

// XLA may not capture it in a CUDA graph, which could outlive the handle that it was made with.
XLA_FFI_Error* gemv_target(XLA_FFI_CallFrame* frame) {
  static const auto* handler = ffi::Ffi::Bind()
                                   .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                   .Arg<ffi::AnyBuffer>()
                                   .Arg<ffi::AnyBuffer>()
                                   .RemainingArgs()
                                   .Ret<ffi::AnyBuffer>()
                                   .Ret<ffi::AnyBuffer>()
                                   .Attr<bool>("transposed")
                                   .Attr<bool>("atomics")
                                   .Attr<std::int32_t>("math")
                                   .To(gemv_handler)
                                   .release();
  return handler->Call(frame);
}

}  // namespace spgpu
