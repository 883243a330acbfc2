#include "backends/cuda/runtime/parallel.hpp"

#include <atomic>
#include <exception>

#include "base/cores.hpp"
#include "base/thread_pool.hpp"

namespace ferrule::cuda {
namespace {

int threads_for(std::size_t count) { return static_cast<int>(std::min<std::size_t>(count, allowed_cores())); }

void share(ThreadPool& pool, std::size_t count, const Work& work) {
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  pool.run(static_cast<std::int64_t>(count), [&](std::int64_t index, int /*thread*/) {
    try {
      if (!has_failed) work(index);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void on_all_cores(std::size_t count, const Work& work) {
  ThreadPool pool(threads_for(count));
  share(pool, count, work);
}

void on_driver_threads(std::size_t count, const Work& work) {
  // Never destroyed, as engines may outlive every static object.
  static ThreadPool& pool = *new ThreadPool(threads_for(most_driver_threads));
  share(pool, count, work);
}

}  // namespace ferrule::cuda
