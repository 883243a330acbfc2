// From a plan's steps to launches, and from launches to a CUDA graph.
#pragma once

#include "backends/cuda/kernel.hpp"

namespace ferrule::cuda {

/// Every Kernel of this back end is one of these.
class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::vector<ModuleHandle> modules, Binder bind, std::int64_t scratch_bytes)
      : modules_(std::move(modules)), bind_(std::move(bind)), scratch_bytes_(scratch_bytes) {}

  std::int64_t scratch_bytes() const override { return scratch_bytes_; }
  bool is_reference() const override { return !bind_; }
  const std::vector<ModuleHandle>& modules() const { return modules_; }
  std::vector<Launch> bind(const Addresses& addresses) const {
    return bind_ ? bind_(addresses) : std::vector<Launch>();
  }

 private:
  std::vector<ModuleHandle> modules_;
  Binder bind_;
  std::int64_t scratch_bytes_;
};

inline const GpuKernel& gpu_kernel(const Kernel& kernel) { return static_cast<const GpuKernel&>(kernel); }

Addresses addresses_of(const Plan& plan, std::size_t step, const Bases& bases, std::int64_t* status);

/// One step's launches, and the earlier tasks that they follow.
struct Task {
  std::vector<Launch> launches;
  std::vector<int> after;
};

/// Has each launch that can prefetch do so for the next one that has weights. With small batches a layer takes no
/// longer than its weights take to come from memory, and its own blocks may not yet have room to ask for them.
void chain_prefetches(std::span<Task> tasks);

/// Needs the device's Scope, as does all that follows.
void launch(const Properties& properties, const Task& task, Handle stream);

/// Records tasks as CUDA graphs, with a stream for each branch.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  /// An executable graph in which each task waits only for its `after`.
  std::shared_ptr<void> record(std::span<const Task> tasks);
  /// The same, with the tasks one after another.
  std::shared_ptr<void> record_in_turn(std::vector<Task> tasks);

 private:
  void enqueue(std::span<const Task> tasks);

  std::shared_ptr<Device> device_;
  std::vector<std::shared_ptr<void>> lanes_;
  std::vector<std::shared_ptr<void>> events_;
};

}  // namespace ferrule::cuda
