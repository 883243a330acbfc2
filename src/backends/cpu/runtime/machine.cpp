#include "backends/cpu/runtime/machine.hpp"

#include <fcntl.h>
#include <sched.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

/// The start of a file of /proc or /sys, whose stated size means nothing. Empty if it cannot be read.
std::string system_text(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::array<char, 4096> buffer{};
  const ssize_t size = read(file, buffer.data(), buffer.size());
  close(file);
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::int64_t leading_number(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

std::string cpu_folder(int cpu) { return join("/sys/devices/system/cpu/cpu", cpu); }

std::vector<int> allowed_cpus() {
  constexpr int most = 8192;
  std::array<cpu_set_t, most / CPU_SETSIZE> mask{};
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    for (int cpu = 0; cpu < most; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
    }
  }
  if (cpus.empty()) cpus.push_back(0);
  return cpus;
}

/// Version 2 keeps the quota and its period in one file, and version 1 in two.
std::int64_t quota_in(const std::string& folder) {
  const std::string both = system_text(folder + "/cpu.max");
  const std::size_t space = both.find(' ');
  const bool unified = space != std::string::npos;
  const std::int64_t quota = leading_number(unified ? both : system_text(folder + "/cpu.cfs_quota_us"));
  const std::int64_t period = leading_number(unified ? both.substr(space) : system_text(folder + "/cpu.cfs_period_us"));
  return quota > 0 && period > 0 ? divide_up(quota, period) : 0;
}

}  // namespace

Caches cache_sizes() {
  Caches caches;
  const std::string cpu = cpu_folder(allowed_cpus().front());
  for (int index = 0; index < 5; ++index) {
    const std::string folder = join(cpu, "/cache/index", index);
    const std::int64_t kilobytes = leading_number(system_text(folder + "/size"));
    if (kilobytes < 8 || kilobytes > (1 << 22) || system_text(folder + "/type").starts_with("Instruction")) continue;
    const std::int64_t level = leading_number(system_text(folder + "/level"));
    if (level == 1) caches.first = kilobytes << 10;
    if (level == 2) caches.second = kilobytes << 10;
    if (level >= 2) caches.last = kilobytes << 10;
  }
  return caches;
}

int cgroup_quota(const std::string& membership, const std::string& root) {
  constexpr std::int64_t unlimited = 1 << 20;
  std::int64_t least = unlimited;
  for (std::size_t start = 0; start < membership.size();) {
    const std::size_t end = std::min(membership.find('\n', start), membership.size());
    // Each line is `number:controllers:path`.
    const std::string line = membership.substr(start, end - start);
    start = end + 1;
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && join(',', controllers, ',').find(",cpu,") == std::string::npos) continue;
    std::string path = "/" + line.substr(second + 1);
    while (true) {
      const std::int64_t quota = quota_in(join(root, '/', controllers, path));
      if (quota > 0) least = std::min(least, quota);
      if (path.empty()) break;
      path.resize(path.rfind('/'));
    }
  }
  return least == unlimited ? 0 : static_cast<int>(least);
}

int usable_cores() {
  // Hardware threads of one core share its multipliers, which one thread already fills.
  std::vector<std::int64_t> cores;
  for (const int cpu : allowed_cpus()) {
    const std::string siblings = system_text(cpu_folder(cpu) + "/topology/thread_siblings_list");
    cores.push_back(siblings.empty() ? cpu : leading_number(siblings));
  }
  std::ranges::sort(cores);
  const auto count = static_cast<int>(std::unique(cores.begin(), cores.end()) - cores.begin());
  const int quota = cgroup_quota(system_text("/proc/self/cgroup"), "/sys/fs/cgroup");
  return quota > 0 ? std::min(count, quota) : count;
}

bool has_separate_adders() {
#ifdef __x86_64__
  // A virtual machine may take microseconds to answer.
  static const bool has = [] {
    std::array<unsigned, 4> registers{};
    auto& [a, b, c, d] = registers;
    constexpr unsigned zen_3 = 0x19;
    return __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) != 0 &&
           (a >> 8U & 15U) + (a >> 20U & 255U) >= zen_3;
  }();
  return has;
#else
  return false;
#endif
}

std::string processor_name() {
  const std::string text = system_text("/proc/cpuinfo");
  const std::size_t colon = text.find(": ", text.find("model name"));
  if (colon == std::string::npos) return "CPU";
  return text.substr(colon + 2, text.find('\n', colon) - colon - 2);
}

}  // namespace ferrule::cpu
