#include "backends/cpu/simd/baseline_target.hpp"
// The routines, for that target.
#include "backends/cpu/simd/table.hpp"

namespace ferrule::cpu {

const Routines& baseline_routines() {
  static constexpr Routines routines = HWY_NAMESPACE::make_routines();
  return routines;
}

}  // namespace ferrule::cpu
