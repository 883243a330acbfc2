#pragma once

#include <list>

#include "backends/cuda/courier.hpp"
#include "backends/cuda/launching.hpp"
#include "backends/cuda/parts_trial.hpp"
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
  std::vector<double> time_plans(std::span<const PlanHandle> plans, int rounds) override;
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
    Recording graph;
  };

  /// What serves all the sizes of one open plan, in turn. Its graph is in pieces of growing length, so that the GPU
  /// runs one while the host updates the next.
  struct Piecewise {
    struct Piece {
      std::size_t first = 0;
      std::size_t end = 0;
      Recording graph;
      /// The runs in a row whose launches the graph could not hold.
      int misses = 0;
    };
    /// It has a task for each step.
    Bound bound;
    /// Which of those are still for other sizes or addresses.
    std::vector<bool> is_outdated;
    std::vector<Piece> pieces;
  };

  /// A plan that has been cut along its batch.
  struct Parts {
    std::weak_ptr<const Plan> whole;
    /// How many were asked for.
    std::int64_t wanted = 0;
    /// There are none if it cannot be cut. All but the last are alike.
    std::vector<PlanHandle> plans;
    std::vector<Bound> bounds;
    PartsTrial trial;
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
  std::vector<Launch> launches_of(const Bound& bound, std::size_t index);
  /// Whether a step has the same launches in both.
  static bool is_bound_alike(const Bound& a, const Bound& b, std::size_t index);
  /// Finishes the tasks up to that of step `through`.
  void add_tasks(Bound& bound, std::size_t through = SIZE_MAX);
  /// Makes `old`, which has the same plan, serve as `fresh` if it can.
  bool take_over(Bound& old, Bound& fresh);
  /// Frees the oldest of too many, unless that would mean waiting for the GPU and `may_wait` is false.
  void drop_oldest(bool may_wait);
  /// With room for the plan, and no tasks yet.
  Bound prepare_bound(const PlanHandle& plan, std::vector<void*> given);
  Bound& start(const PlanHandle& plan, std::vector<void*> given);
  Bound& find_or_start(const PlanHandle& plan, const Bindings& bindings);
  /// The same with all its tasks.
  Bound& bind(const PlanHandle& plan, const Bindings& bindings);
  static Bases bases_of(const Bound& bound);

  // These are in piecewise.cpp.
  /// Null for a plan that is better off with a graph of its own.
  Piecewise* find_piecewise(const PlanHandle& plan, const Bindings& bindings);
  bool deserves_own_graph(const PlanHandle& plan);
  /// Lets go of the plans whose runs have finished.
  void release_finished();
  void run(Piecewise& shared, Handle stream);
  /// Says whether the piece's graph now holds its tasks.
  bool update(Piecewise::Piece& piece, std::span<Task> tasks, bool& may_record);
  /// Brings these tasks up to date.
  std::span<Task> current_tasks(Piecewise& shared, std::size_t first, std::size_t end);

  // These are in host_overlap.cpp.
  /// Says whether `parts_` holds parts for this run. Cuts the plan when it is time to.
  bool has_parts(const PlanHandle& plan, const Bindings& bindings);
  void bind_parts(const Bindings& bindings);
  void cut_into_parts(const PlanHandle& plan, std::int64_t count);
  /// With the copies both ways. Says whether any output is on the host.
  bool run_parts(const Bindings& bindings, Handle stream);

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
  /// Each graph's times in microseconds, from the least up, over `rounds` in which all take turns.
  std::vector<Reals> race(std::span<const std::shared_ptr<void>> graphs, int rounds);
  /// The same as one time for each, after more rounds between the close ones.
  std::vector<double> race_with_playoff(std::span<const std::shared_ptr<void>> graphs, int effort);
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
  /// The plans that ran piecewise of late, and how often. The latest comes first.
  std::list<std::pair<std::weak_ptr<const Plan>, int>> visits_;
  /// Those whose runs may not have finished. The last reference to a plan frees its weights.
  std::vector<PlanHandle> running_;
  Addresses addresses_;
  Block arena_;
  Block staging_;
  Block tuning_scratch_;
  bool holds_sample_ = false;
  /// The most recently used comes first.
  std::list<Bound> bound_;
  std::list<Piecewise> piecewise_;
  Parts parts_;
  std::vector<std::shared_ptr<void>> lanes_;
  std::vector<std::shared_ptr<void>> part_events_;
  CaptureMemory last_capture_;
  /// What callers' graphs point to, where the driver is too old to say when they are gone.
  std::vector<std::shared_ptr<const void>> kept_for_graphs_;
};

}  // namespace ferrule::cuda
