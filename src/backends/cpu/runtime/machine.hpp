// What this process may use of the processor it runs on.
#pragma once

#include <cstdint>
#include <string>

namespace ferrule::cpu {

/// Bytes of data cache as one core sees them. The defaults stand where the system does not tell.
struct Caches {
  std::int64_t first = std::int64_t{32} << 10;
  std::int64_t second = std::int64_t{512} << 10;
  std::int64_t last = std::int64_t{2} << 20;
};

Caches cache_sizes();

/// The physical cores in the affinity mask, or fewer if a cgroup's quota allows fewer.
int usable_cores();

/// The cores' worth of time that the cgroups in `membership` (the text of /proc/self/cgroup) and their parents
/// under `root` allow, rounded up; 0 if they set no limit.
int cgroup_quota(const std::string& membership, const std::string& root);

std::string processor_name();

/// Whether vectors can be added beside two multiplications in each cycle, as on AMD's processors from Zen 3 on.
bool has_separate_adders();

}  // namespace ferrule::cpu
