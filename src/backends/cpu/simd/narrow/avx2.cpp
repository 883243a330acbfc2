#ifdef __x86_64__

#define HWY_BASELINE_TARGETS HWY_AVX2
#include "backends/cpu/simd/narrow/table.hpp"

namespace ferrule::cpu {

const NarrowRoutines& avx2_narrow_routines(Extension extension) {
  return HWY_NAMESPACE::narrow_routines.at(static_cast<std::size_t>(extension));
}

}  // namespace ferrule::cpu

#endif
