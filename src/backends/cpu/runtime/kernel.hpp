#pragma once

#include "base/thread_pool.hpp"
#include "plan/backend.hpp"

namespace ferrule::cpu {

/// The addresses of one step's operands in one run.
struct Call {
  /// Its inputs, then its extras.
  std::span<void* const> reads;
  std::span<void* const> writes;
  /// Starts on a cache line.
  float* scratch = nullptr;
  ThreadPool* pool = nullptr;

  const float* input(std::size_t index) const {
    return index < reads.size() ? static_cast<const float*>(reads[index]) : nullptr;
  }
  float* output() const { return static_cast<float*>(writes[0]); }
};

class CpuKernel : public Kernel {
 public:
  /// Unless it is the reference, it allocates nothing, and its results do not depend on which threads help.
  virtual void run(const Call& call) const = 0;
  /// The packed weights that a run reads.
  virtual std::span<const std::byte> weights() const { return {}; }
};

std::shared_ptr<const Kernel> make_reference_kernel(const Step& step);

}  // namespace ferrule::cpu
