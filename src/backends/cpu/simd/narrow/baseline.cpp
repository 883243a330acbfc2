#include "backends/cpu/simd/baseline_target.hpp"
// The routines, for that target.
#include "backends/cpu/simd/narrow/table.hpp"

namespace ferrule::cpu {

const NarrowRoutines& baseline_narrow_routines(Extension extension) {
  return HWY_NAMESPACE::narrow_routines.at(static_cast<std::size_t>(extension));
}

}  // namespace ferrule::cpu
