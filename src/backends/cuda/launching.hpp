// From a plan's steps to launches, and from launches to a CUDA graph.
#pragma once

#include "backends/cuda/kernel.hpp"

namespace ferrule::cuda {

/// Every Kernel of this back end is one of these.
class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::shared_ptr<const KernelCode> code, std::shared_ptr<const Binder> bind, Packings packings)
      : code_(std::move(code)), bind_(std::move(bind)), packings_(std::move(packings)) {}

  std::int64_t scratch_bytes() const override { return code_->scratch_bytes; }
  bool is_reference() const override { return !*bind_; }
  bool is_ready() const override;
  std::uint64_t code() const override;
  std::shared_ptr<const Kernel> resized(const Step& step) const override;
  std::shared_ptr<const Kernel> with_weights(const Kernel& own, const Kernel& other) const override;

  const std::vector<ModuleHandle>& modules() const { return code_->modules; }
  std::vector<Launch> bind(Addresses& addresses) const {
    addresses.packings = packings_;
    return *bind_ ? (*bind_)(addresses) : std::vector<Launch>();
  }

 private:
  std::shared_ptr<const KernelCode> code_;
  /// The code's own, unless it has been resized.
  std::shared_ptr<const Binder> bind_;
  Packings packings_;
};

inline const GpuKernel& gpu_kernel(const Kernel& kernel) { return static_cast<const GpuKernel&>(kernel); }

/// It reuses the memory of `addresses`.
void find_addresses(const Plan& plan, std::size_t step, const Bases& bases, std::int64_t* status, Addresses& addresses);

/// One step's launches, and the earlier tasks that they follow.
struct Task {
  std::vector<Launch> launches;
  std::vector<int> after;
  /// Whether a graph's nodes hold these very launches.
  bool is_recorded = false;

  /// Those of its first launch that has any.
  Span weights() const;
  /// Whether it runs code from outside, which no graph of ours may hold.
  bool is_foreign() const;
};

/// Has each launch that can prefetch do so for the next one that has weights. With small batches a layer takes no
/// longer than its weights take to come from memory, and its own blocks may not yet have room to ask for them.
/// `next` are the first weights after these tasks.
void chain_prefetches(std::span<Task> tasks, Span next = {});

/// Whether a graph's nodes for `old` can be given the launches of `task`.
bool can_replace(const Task& task, const Task& old);
/// The prefetches stay as they were.
void replace(Task& old, Task task);

/// Needs the device's Scope, as does all that follows.
void launch(const Properties& properties, const Task& task, Handle stream);

/// A CUDA graph of tasks.
struct Recording {
  std::shared_ptr<void> executable;
  /// What it was made from, and for each task the nodes of its launches. There are none if the driver cannot tell.
  std::shared_ptr<void> graph;
  std::vector<std::vector<Handle>> nodes;
  /// For each node. It has to stay: the driver would keep the old one's cluster size.
  std::vector<ModuleHandle> modules;

  /// Whether it has a node of the same module for each launch of these tasks.
  bool suits(std::span<const Task> tasks) const;
  /// From the next launch of the graph on. The task has the modules of the one that was recorded.
  void update(std::size_t index, const Task& task) const;
};

/// Records tasks as CUDA graphs, with a stream for each branch.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  /// An executable graph in which each task waits only for its `after`, which count from `first` tasks earlier.
  Recording record(std::span<const Task> tasks, int first = 0);
  /// The same, with the tasks one after another.
  std::shared_ptr<void> record_in_turn(std::vector<Task> tasks);

 private:
  std::vector<std::vector<Handle>> enqueue(std::span<const Task> tasks, int first);

  std::shared_ptr<Device> device_;
  std::vector<std::shared_ptr<void>> lanes_;
  std::vector<std::shared_ptr<void>> events_;
};

}  // namespace ferrule::cuda
