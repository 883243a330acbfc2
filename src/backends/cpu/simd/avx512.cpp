#ifdef __x86_64__

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "backends/cpu/simd/table.hpp"

namespace ferrule::cpu {

const Routines& avx512_routines() {
  static constexpr Routines routines = HWY_NAMESPACE::make_routines();
  return routines;
}

}  // namespace ferrule::cpu

#endif
