#pragma once

#include <list>

#include "backends/cuda/courier.hpp"
#include "backends/cuda/launching.hpp"
#include "backends/cuda/runtime/capture.hpp"

namespace ferrule::cuda {

/// Counting through the inputs and then the outputs.
inline const Tensor& port(const Bindings& bindings, std::size_t index) {
  return index < bindings.inputs.size() ? bindings.inputs[index] : bindings.outputs[index - bindings.inputs.size()];
}

class GpuExecutor final : public Executor {
 public:
  explicit GpuExecutor(std::shared_ptr<Device> device);
  ~GpuExecutor() override;

  void enqueue(const PlanHandle& plan, const Bindings& bindings, std::optional<Stream> stream) override;
  void synchronise() override;
  std::int64_t memory_bytes() const override { return arena_.bytes + staging_.bytes; }

  // These are in measuring.cpp.
  double time(const PlanHandle& plan, const Bindings& bindings) override;
  std::vector<double> profile(const PlanHandle& plan, const Bindings& bindings) override;
  void trace(const PlanHandle& plan, const Bindings& bindings, const StepObserver& observer) override;
  std::vector<double> time_kernels(const PlanHandle& plan, std::size_t step,
                                   std::span<const std::shared_ptr<const Kernel>> kernels, int effort) override;

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;
  };

  /// A plan at certain addresses.
  struct Bound {
    PlanHandle plan;
    /// For the inputs and then the outputs: the caller's address, or null for a tensor that is staged.
    std::vector<void*> given;
    /// What the kernels use.
    std::vector<void*> ports;
    void* arena = nullptr;
    /// They are added as the first run reaches them. So many can be launched.
    std::vector<Task> tasks;
    std::size_t finished_tasks = 0;
    bool visits_host = false;
    bool has_run = false;
    /// How often it has been taken over for other sizes, up to a few.
    int resizes = 0;
    Recording graph;
  };

  /// The working memory of the last run that was captured, which its graph owns.
  struct CaptureMemory {
    std::uint64_t id = 0;
    Handle stream = nullptr;
    std::weak_ptr<void> memory;
    std::int64_t bytes = 0;
  };

  // These are in binding.cpp.
  /// A block that grows takes up to `spare` bytes more.
  void reserve(Block& block, std::int64_t bytes, std::int64_t spare = 0);
  /// As in `Bound::given`. Throws for a pointer that kernels could not use.
  std::vector<void*> checked_addresses(const Bindings& bindings) const;
  static std::int64_t staging_bytes(const Plan& plan, std::span<void* const> given);
  /// With no tasks yet.
  static Bound make_bound(const PlanHandle& plan, std::vector<void*> given, void* arena, void* staging);
  Task task_of(const Bound& bound, std::size_t index) const;
  /// Finishes the tasks up to that of step `through`.
  void add_tasks(Bound& bound, std::size_t through = SIZE_MAX) const;
  /// Makes `old`, which runs the same code, serve as `fresh`, if that is quicker than starting again.
  bool take_over(Bound& old, Bound& fresh);
  /// Frees the oldest of too many, unless that would mean waiting for the GPU and `may_wait` is false.
  void drop_oldest(bool may_wait);
  Bound& start(const PlanHandle& plan, std::vector<void*> given);
  Bound& find_or_start(const PlanHandle& plan, const Bindings& bindings);
  /// The same with all its tasks.
  Bound& bind(const PlanHandle& plan, const Bindings& bindings);
  static Bases bases_of(const Bound& bound);

  void copy_in(const Bound& bound, const Bindings& bindings, Handle stream);
  /// Says whether any output is on the host.
  bool copy_out(const Bound& bound, const Bindings& bindings, Handle stream);
  void run(Bound& bound, Handle stream);
  void run_step(const Bound& bound, std::size_t step, Handle stream);
  void follow_last_run(std::optional<Stream> stream);
  void wait();
  void throw_reported();
  std::int64_t* status() const { return static_cast<std::int64_t*>(status_.get()); }

  // These are in capturing.cpp.
  void add_to_capture(const PlanHandle& plan, const Bindings& callers, const Capture& capture, Handle stream);
  std::shared_ptr<void> memory_for_capture(const Capture& capture, Handle stream, std::int64_t bytes);

  double milliseconds(const std::function<void()>& work);
  /// The least time of each graph, in microseconds, over `rounds` in which all take turns.
  std::vector<double> race(std::span<const std::shared_ptr<void>> graphs, int rounds);
  const Bound& bind_for_tuning(const PlanHandle& plan);

  std::shared_ptr<Device> device_;
  Recorder recorder_;
  Courier courier_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> status_;
  std::shared_ptr<void> started_;
  std::shared_ptr<void> ended_;
  /// Follows the last run that went to a caller's stream, which may be gone by the time we wait.
  std::shared_ptr<void> finished_;
  bool is_on_callers_stream_ = false;
  PlanHandle last_plan_;
  /// The last few plans whose launches were taken over for other sizes.
  std::list<std::weak_ptr<const Plan>> displaced_;
  Block arena_;
  Block staging_;
  Block tuning_scratch_;
  bool holds_sample_ = false;
  /// The most recently used comes first.
  std::list<Bound> bound_;
  CaptureMemory last_capture_;
  /// What callers' graphs point to, where the driver is too old to say when they are gone.
  std::vector<std::shared_ptr<const void>> kept_for_graphs_;
};

}  // namespace ferrule::cuda
