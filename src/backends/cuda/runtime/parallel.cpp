#include "backends/cuda/runtime/parallel.hpp"

#include <sched.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace ferrule::cuda {

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  cpu_set_t cores;
  const int available = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto drain = [&] {
    try {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
      next = count;
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(count, static_cast<std::size_t>(available))) helpers.emplace_back(drain);
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferrule::cuda
