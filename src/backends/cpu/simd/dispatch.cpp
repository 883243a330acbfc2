#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <vector>

#include "backends/cpu/simd/narrow/routines.hpp"

namespace ferrule::cpu {
namespace {

Routines named(std::string_view name, Routines routines, const NarrowRoutines& narrow) {
  routines.name = name;
  routines.narrow = &narrow;
  return routines;
}

#ifdef __x86_64__
bool has_avx_vnni() {
  std::array<unsigned, 4> registers{};
  auto& [a, b, c, d] = registers;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
}
#endif

std::vector<Routines> detect() {
  using enum Extension;
  std::vector<Routines> found;
#ifdef __x86_64__
  // These also check that the system saves the wide registers.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (vnni && __builtin_cpu_supports("avx512bf16")) {
    found.push_back(named("avx512_bf16", avx512_routines(), avx512_narrow_routines(bf16)));
  }
  if (vnni) found.push_back(named("avx512_vnni", avx512_routines(), avx512_narrow_routines(dot_product)));
  if (avx512) found.push_back(named("avx512", avx512_routines(), avx512_narrow_routines(none)));
  if (avx2 && has_avx_vnni()) found.push_back(named("avx_vnni", avx2_routines(), avx2_narrow_routines(dot_product)));
  if (avx2) found.push_back(named("avx2", avx2_routines(), avx2_narrow_routines(none)));
  if (__builtin_cpu_supports("ssse3")) {
    found.push_back(named("ssse3", baseline_routines(), baseline_narrow_routines(none)));
  }
#else
  // Linux's HWCAP_ASIMDDP and HWCAP2_BF16, which old headers lack.
  const bool dot = (getauxval(AT_HWCAP) >> 20U & 1U) != 0;
  constexpr unsigned long second_capabilities = 26;
  if (dot && (getauxval(second_capabilities) >> 14U & 1U) != 0) {
    found.push_back(named("neon_bf16", baseline_routines(), baseline_narrow_routines(bf16)));
  }
  if (dot) found.push_back(named("neon_dot", baseline_routines(), baseline_narrow_routines(dot_product)));
  found.push_back(named("neon", baseline_routines(), baseline_narrow_routines(none)));
#endif
  return found;
}

}  // namespace

std::span<const Routines> available_routines() {
  // Never destroyed, since an engine may still run while the program ends.
  static const auto* const found = new std::vector<Routines>(detect());
  return *found;
}

}  // namespace ferrule::cpu
