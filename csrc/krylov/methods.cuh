// CG and BiCGSTAB from a zero start. jax_spgpu/linalg has their textbook forms.
#pragma once

#include <cuda/std/limits>

#include "krylov/arithmetic.cuh"
#include "krylov/recurrence.h"

namespace spgpu {

// gain A x = b, as one thread sees it.
template <class X>
struct System {
  const X* b;
  const X* scales;  // Jacobi's, or null
  X* vectors;
  u64 pitch;
  RealOf<X> gain, squared_tolerance;
  int limit;

  __device__ X* vector(u32 index) const { return vectors + index * pitch; }
  __device__ X scale(u32 i) const { return scales ? read_only(scales + i) : X{1}; }
};

template <class X>
struct Progress {
  int iterations;
  RealOf<X> squared_residual;

  __device__ bool continues(const System<X>& system) const {
    return squared_residual > system.squared_tolerance && iterations < system.limit;
  }
};

struct Cg {
  static constexpr u32 kVectors = 4;

  template <class Crew, class X>
  __device__ __forceinline__ static Progress<X> run(Crew& crew, const System<X>& system) {
    using Real = RealOf<X>;
    X *x = system.vector(0), *r = system.vector(1), *p = system.vector(2), *q = system.vector(3);
    Real first[2] = {};
    crew.for_each([&](u32 i) {
      return [&, i, b = system.b[i], scale = system.scale(i)] {
        x[i] = q[i] = X{}, r[i] = b, p[i] = scale * b;
        first[0] += squared(b), first[1] += real_part(inner(b, scale * b));
      };
    });
    crew.add_up(first);
    Progress<X> progress{0, first[0]};
    Real rho = first[1];

    while (progress.continues(system)) {
      Real terms[3] = {};
      auto& [pq, rMq, qMq] = terms;
      crew.multiply(p, [&](u32 i) {
        return [&, i, p = p[i], r = r[i], scale = system.scale(i)](X sum) {
          const X product = q[i] = system.gain * sum, scaled = scale * product;
          terms[0] += real_part(inner(p, product)), terms[1] += real_part(inner(r, scaled));
          terms[2] += real_part(inner(product, scaled));
        };
      });
      crew.add_up(terms);
      const Real alpha = step(rho, pq);
      if (alpha == 0) break;
      // Foreseeing the next rho lets one pass update all three vectors. That pass computes it
      // anew, so that errors do not pile up.
      const Real beta = step(rho - 2 * alpha * rMq + alpha * (alpha * qMq), rho);

      Real sums[2] = {};
      crew.template for_each<true>([&](u32 i) {
        return [&, i, old_x = x[i], old_p = p[i], old_r = r[i], q = q[i], scale = system.scale(i)] {
          const X next = r[i] = old_r - alpha * q, z = scale * next;
          x[i] = old_x + alpha * old_p, p[i] = z + beta * old_p;
          sums[0] += squared(next), sums[1] += real_part(inner(next, z));
        };
      });
      crew.add_up(sums);
      progress = {progress.iterations + 1, sums[0]};
      rho = sums[1];
    }
    return progress;
  }
};

struct Bicgstab {
  static constexpr u32 kVectors = 6;

  // s takes the place of r, and b is the shadow residual.
  template <class Crew, class X>
  __device__ __forceinline__ static Progress<X> run(Crew& crew, const System<X>& system) {
    using Real = RealOf<X>;
    X *x = system.vector(0), *r = system.vector(1), *p = system.vector(2), *v = system.vector(3);
    X *t = system.vector(4), *scaled = system.vector(5);
    Real first[1] = {};
    crew.for_each([&](u32 i) {
      return [&, i, b = system.b[i], scale = system.scale(i)] {
        x[i] = v[i] = t[i] = X{}, r[i] = p[i] = b, scaled[i] = scale * b;
        first[0] += squared(b);
      };
    });
    crew.add_up(first);
    Progress<X> progress{0, first[0]};
    X rho{first[0]};
    const Real noise = ::cuda::std::numeric_limits<Real>::epsilon() * sqrt(first[0]);

    while (progress.continues(system)) {
      X bv[1] = {};
      crew.multiply(system.scales ? scaled : p, [&](u32 i) {
        return [&, i, b = system.b[i]](X sum) { bv[0] += inner(b, v[i] = system.gain * sum); };
      });
      crew.add_up(bv);
      const X alpha = step(rho, bv[0]);
      if (alpha == X{}) break;

      crew.template for_each<true>([&](u32 i) {
        return [&, i, old = r[i], v = v[i], scale = system.scale(i)] {
          const X s = r[i] = old - alpha * v;
          if (system.scales) scaled[i] = scale * s;
        };
      });
      crew.wait();

      // With b's products too, the next rho needs no pass of its own.
      X sums[4] = {};
      auto& [ts, tt, bs, bt] = sums;
      crew.multiply(system.scales ? scaled : r, [&](u32 i) {
        return [&, i, s = r[i], b = system.b[i]](X sum) {
          const X product = t[i] = system.gain * sum;
          sums[0] += inner(product, s), sums[1] += inner(product, product);
          sums[2] += inner(b, s), sums[3] += inner(b, product);
        };
      });
      crew.add_up(sums);
      const X omega = step(ts, tt), next_rho = bs - omega * bt;
      const X beta = step(next_rho, rho) * step(alpha, omega);

      Real left[1] = {};
      crew.template for_each<true>([&](u32 i) {
        return [&, i, old_x = x[i], old_p = p[i], s = r[i], t = t[i], v = v[i],
                scale = system.scale(i)] {
          x[i] = old_x + scale * (alpha * old_p + omega * s);
          const X next_r = r[i] = s - omega * t;
          const X next_p = p[i] = next_r + beta * (old_p - omega * v);
          if (system.scales) scaled[i] = scale * next_p;
          left[0] += squared(next_r);
        };
      });
      crew.add_up(left);
      progress = {progress.iterations + 1, left[0]};
      rho = next_rho;
      if (omega == X{} || magnitude(rho) <= noise * sqrt(left[0])) break;
    }
    return progress;
  }
};

}  // namespace spgpu
