#include <vector>

#include "backends/cpu/simd/routines.hpp"

namespace ferrule::cpu {
namespace {

std::vector<const Routines*> detect() {
#ifdef __x86_64__
  // These also check that the system saves the wide registers.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  std::vector<const Routines*> found;
  if (avx512) found.push_back(&avx512_routines());
  if (avx2) found.push_back(&avx2_routines());
  if (__builtin_cpu_supports("ssse3")) found.push_back(&baseline_routines());
  return found;
#else
  return {&baseline_routines()};
#endif
}

}  // namespace

std::span<const Routines* const> available_routines() {
  static const std::vector<const Routines*> found = detect();
  return found;
}

}  // namespace ferrule::cpu
