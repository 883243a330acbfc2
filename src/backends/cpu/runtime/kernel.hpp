#pragma once

#include "base/thread_pool.hpp"
#include "plan/backend.hpp"

namespace ferrule::cpu {

/// The addresses of one step's operands in one run.
struct Call {
  /// Its inputs, then its extras.
  std::span<void* const> reads;
  std::span<void* const> writes;
  /// Whole cache lines, and at least as many as the kernel asks for.
  float* scratch = nullptr;
  std::int64_t scratch_floats = 0;
  ThreadPool* pool = nullptr;

  const float* input(std::size_t index) const {
    return index < reads.size() ? static_cast<const float*>(reads[index]) : nullptr;
  }
  float* output() const { return static_cast<float*>(writes[0]); }

  /// The end of the scratch memory, for what the threads have in common. `floats` are whole cache lines.
  float* shared_scratch(std::int64_t floats) const { return scratch + scratch_floats - floats; }
  /// An equal part of the rest. It lies where the thread's part lay in other steps, so its core still has the lines.
  float* own_scratch(int thread, std::int64_t shared_floats = 0) const {
    constexpr std::int64_t line = 64 / sizeof(float);
    return scratch + thread * ((scratch_floats - shared_floats) / (line * pool->threads()) * line);
  }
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
