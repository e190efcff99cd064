# Build through pip: build_support/ chooses the back ends and finds the CUDA compiler.
cmake_minimum_required(VERSION 3.26)
project(jax_spgpu LANGUAGES CXX)

option(JAX_SPGPU_CUDA "Build the CUDA module too" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE JAXLIB_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# `build` is what `python -m jax_spgpu` says of the module.
function(add_backend name build)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN})
  target_compile_definitions(${name} PRIVATE "SPGPU_BUILD=\"${build}\"")
  target_include_directories(${name} PRIVATE csrc)
  target_include_directories(${name} SYSTEM PRIVATE "${JAXLIB_DIR}/include")
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
  install(TARGETS ${name} LIBRARY DESTINATION jax_spgpu)
endfunction()

add_backend(_cpu "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  csrc/cpu/product.cc csrc/cpu/slots.cc csrc/cpu/backend.cc csrc/cpu/module.cc
  csrc/analysis/analysis.cc csrc/analysis/blocks.cc csrc/analysis/hot_columns.cc
  csrc/analysis/fingerprint.cc csrc/analysis/plan.cc csrc/analysis/widening.cc)
target_link_libraries(_cpu PRIVATE Threads::Threads)
target_compile_options(_cpu PRIVATE -fopenmp-simd)  # the pragmas alone, with no runtime
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(_cpu PRIVATE -mavx)  # which jaxlib needs too
endif()

if(JAX_SPGPU_CUDA)
  # Machine code for each generation from Turing on, and PTX for those to come.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 100-real 120-real)
  endif()
  # PyPI's nvcc looks for its libraries in lib64, but they are in lib.
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH CUDA_BIN)
  set(CMAKE_CUDA_FLAGS_INIT "-L\"${CUDA_BIN}/../lib\"")
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)

  list(JOIN CMAKE_CUDA_ARCHITECTURES " " ARCHITECTURES)
  add_backend(_cuda "nvcc ${CMAKE_CUDA_COMPILER_VERSION} for ${ARCHITECTURES}"
    csrc/cuda/product.cu csrc/cuda/slots.cu csrc/krylov/recurrence.cu
    csrc/cuda/context.cc csrc/cuda/device.cc csrc/cuda/module.cc
    csrc/cublas/gemv.cc csrc/cublas/handles.cc csrc/cublas/library.cc)
  target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0>")
endif()
