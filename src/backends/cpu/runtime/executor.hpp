#pragma once

#include "backends/cpu/runtime/machine.hpp"
#include "base/thread_pool.hpp"
#include "plan/backend.hpp"

namespace ferrule::cpu {

/// An executor that runs on the calling thread, with the help of `pool`.
std::unique_ptr<Executor> make_executor(std::shared_ptr<ThreadPool> pool, const Caches& caches);

}  // namespace ferrule::cpu
