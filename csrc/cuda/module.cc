#include <nanobind/nanobind.h>

#include "handlers/targets.h"

namespace spgpu {
class Cuda;
}

NB_MODULE(_cuda, module) { module.def("targets", &spgpu::targets<spgpu::Cuda>); }
