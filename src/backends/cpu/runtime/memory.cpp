#include "backends/cpu/runtime/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace ferrule::cpu {
namespace {

constexpr std::int64_t huge_page = std::int64_t{2} << 20;
/// From this size on, a mapping of its own keeps a released block from leaving a hole in the heap.
constexpr std::int64_t least_mapped = std::int64_t{256} << 10;

[[noreturn]] void refuse(std::int64_t bytes) {
  fail(ErrorCode::out_of_memory, join("cannot allocate ", format_bytes(bytes), " of host memory"),
       "use a smaller batch or smaller inputs, or free some memory");
}

}  // namespace

std::shared_ptr<void> allocate_bytes(std::int64_t bytes) {
  if (bytes < least_mapped) {
    void* data = std::aligned_alloc(line_bytes, round_up(bytes + 1, line_bytes));
    if (data == nullptr) refuse(bytes);
    return {data, std::free};
  }
  const std::int64_t slack = bytes >= huge_page ? huge_page : 0;
  const auto mapped = static_cast<std::size_t>(checked_sum(bytes, slack));
  void* const start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) refuse(bytes);
  void* data = start;
  if (slack > 0) {
    std::size_t space = mapped;
    std::align(huge_page, bytes, data, space);
    // Only whole pages are advised, so that the tail takes no more memory than it needs.
    madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
  return {data, [start, mapped](void*) { munmap(start, mapped); }};
}

void evict(std::span<const std::byte> memory) {
#ifdef __x86_64__
  static const bool unordered = [] {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_CLFLUSHOPT) != 0;
  }();
  for (std::size_t at = 0; at < memory.size(); at += line_bytes) {
    if (unordered) {
      asm volatile("clflushopt %0" : : "m"(memory[at]));
    } else {
      asm volatile("clflush %0" : : "m"(memory[at]));
    }
  }
  asm volatile("mfence" : : : "memory");
#else
  for (std::size_t at = 0; at < memory.size(); at += line_bytes) asm volatile("dc civac, %0" : : "r"(&memory[at]));
  asm volatile("dsb ish" : : : "memory");
#endif
}

}  // namespace ferrule::cpu
