// Products whose weights stay 4 or 8 bits wide in memory. A few rows read them as they are. For more, a first launch
// dequantises them into scratch memory, as the B of an ordinary GEMM.
#pragma once

#include "backends/cuda/gemm/problem.hpp"

namespace ferrule::cuda {

/// Appends the constants of `WeightCodes` in kernels/gemm/params.cuh, in its order.
void pack_weight_codes(const Problem& problem, const Toolkit& toolkit, Packings& packings);

/// That first launch. It takes its constants from the end of the kernel's packings.
struct WeightExpansion {
  WeightExpansion(const Problem& problem, const KBlocking& blocking, const Toolkit& toolkit);

  Binder before(Binder gemm) const;

  Launch launch;
  std::int64_t scratch_bytes = 0;
};

}  // namespace ferrule::cuda
