#ifdef __x86_64__

#define HWY_BASELINE_TARGETS HWY_AVX2
#include "backends/cpu/simd/table.hpp"

namespace ferrule::cpu {

const Routines& avx2_routines() {
  static constexpr Routines routines = HWY_NAMESPACE::make_routines();
  return routines;
}

}  // namespace ferrule::cpu

#endif
