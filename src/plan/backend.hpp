// What the planner and the engine ask of a device.
#pragma once

#include <functional>
#include <memory>

#include "plan/fusion_contest.hpp"
#include "plan/plan.hpp"
#include "plan/weight_cache.hpp"

namespace ferrule {

/// Immutable code and packed weights for one step. Each back end derives its own kind.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  /// Arena memory that it needs while it runs. The content is undefined at the start.
  virtual std::int64_t scratch_bytes() const { return 0; }
  /// Whether it runs the plain reference on the host.
  virtual bool is_reference() const { return false; }
  /// Whether `Backend::prepare` has nothing left to do for it.
  virtual bool is_ready() const { return true; }
  /// Equal for kernels that run the same compiled code.
  virtual std::uint64_t code() const { return 0; }

  // These are short cuts past `Backend::candidates` for a plan that is bound to new sizes. Each may give null.

  /// The same code and weights for a step that differs from its own in extents and strides alone.
  virtual std::shared_ptr<const Kernel> resized(const Step& /*step*/) const { return nullptr; }
  /// This kernel for another step, which is like its own but for the weights. `own` and `other` are kernels that the
  /// two steps had at some other size.
  virtual std::shared_ptr<const Kernel> with_weights(const Kernel& /*own*/, const Kernel& /*other*/) const {
    return nullptr;
  }
};

struct Candidate {
  /// Identifies it among the step's candidates, in this release and later ones.
  std::string name;
  /// The cost model's estimate, in microseconds.
  double cost = 0;
  /// The size of its packed weights, which the tuner charges for.
  std::int64_t packed_bytes = 0;
  /// Packs the weights. It must not refer to the Step that it was offered for, which may have moved.
  std::function<std::shared_ptr<const Kernel>()> make;
  /// Whether only timing may choose it. That keeps the kernels of untuned shapes to a small set.
  bool needs_timing = false;
};

/// One Need for each of a step's inputs, extras and outputs. Those left out take any layout.
struct Needs {
  std::vector<Need> inputs;
  std::vector<Need> extras;
  std::vector<Need> outputs;
};

/// Whether the operands of a step, which have their buffers, are as `needs` asks.
bool meets(const Step& step, const Needs& needs);

using PlanHandle = std::shared_ptr<const Plan>;

/// Dense tensors of the plan's types. Each may be on the host or in the back end's memory.
struct Bindings {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
};

/// Host copies, in the storage types, of what a step read (its inputs, then its extras; constants are left empty)
/// and what it wrote.
using StepObserver = std::function<void(const Step&, std::span<const Tensor> read, std::span<const Tensor> written)>;

/// The mutable half of running: the arena, the stream and whatever is bound to addresses. One thread at a time.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Starts a run on `stream`, or on the executor's own. It has finished on return if any output is on the host.
  virtual void enqueue(const PlanHandle& plan, const Bindings& bindings, std::optional<Stream> stream) = 0;
  /// Waits for the last run, and throws what its kernels reported.
  virtual void synchronise() = 0;
  /// Runs once and gives the milliseconds by the device's own clock.
  virtual double time(const PlanHandle& plan, const Bindings& bindings) = 0;
  /// Milliseconds for each step.
  virtual std::vector<double> profile(const PlanHandle& plan, const Bindings& bindings) = 0;
  /// Runs a step at a time, with each step's outputs poisoned first.
  virtual void trace(const PlanHandle& plan, const Bindings& bindings, const StepObserver& observer) = 0;
  /// Microseconds that each of `kernels` takes in the place of step `step`'s own. The executor supplies the
  /// memory, scratch included, and data that is ordinary in size. Higher `effort` measures for longer.
  virtual std::vector<double> time_kernels(const PlanHandle& plan, std::size_t step,
                                           std::span<const std::shared_ptr<const Kernel>> kernels, int effort) = 0;
  /// Microseconds that each whole plan takes. They have the same inputs and outputs. Where steps do not overlap, their
  /// own times tell as much, and this gives none.
  virtual std::vector<double> time_plans(std::span<const PlanHandle> /*plans*/, int /*rounds*/) { return {}; }
  /// The arena and staging memory that it holds now.
  virtual std::int64_t memory_bytes() const = 0;
};

/// One device, as one engine sees it. Any thread may call it. Kernels and executors may outlive it.
class Backend {
 public:
  struct Traits {
    /// Such as `cpu` or `cuda:0`.
    std::string device;
    /// For people, such as `NVIDIA H100 80GB HBM3`.
    std::string description;
    /// Why the device is slower than it could be, and the remedy. Usually empty.
    std::string handicap;
    /// Tuning results hold for one target, such as `cpu/avx2/2`.
    std::string target;
    Memory memory = Memory::host;
    /// Whether floats may be stored as f16, and as bf16. If not, such tensors are stored as f32.
    bool stores_f16 = false;
    bool stores_bf16 = false;
    /// Whether steps may be given Precision::bf16.
    bool computes_bf16 = false;
    /// Whether its programs have `Function::quantize` and `dequantize`. If not, other instructions spell them out.
    bool quantises_in_programs = false;
    /// Whether int8 activations are better as uint8, with a zero point that is 128 higher.
    bool prefers_unsigned_codes = false;
    /// Whether steps that `Step::after` does not order may run at the same time.
    bool runs_branches_together = false;
    /// Whether output 0 may be the very memory of an extra that nothing reads afterwards.
    bool overwrites_extras = false;
    /// Whether all steps have one scratch memory, as large as any needs, which no tensor shares.
    bool shares_scratch = false;
    /// Whether a kernel may have to wait for a compiler. Then the scales of codes are operands of programs, whose
    /// `quantize` and `dequantize` have an alpha of 1, so that layers share their code.
    bool compiles = false;
    /// How many of the cheapest candidates are timed at effort 1. Each further level doubles it.
    int shortlist = 3;
  };

  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual const Traits& traits() const = 0;

  /// Whether the kernels for `node` can apply any floating-point Program to their result.
  virtual bool takes_epilogue(const Graph& graph, const Node& node) const = 0;
  /// Whether it has kernels, at every size, for a QuantisedProduct with any epilogue, a WeightOnlyMatMul, a
  /// DynamicQuantize, or a Pool, Resize or Pad of codes. What it declines is computed in floats, from the same codes.
  virtual bool takes_quantised(const Graph& /*graph*/, const Node& /*node*/) const { return false; }
  /// For a floating-point node that `takes_epilogue`: whether that may read, hold and write codes.
  virtual bool takes_quantised_epilogue(const Graph& /*graph*/, const Node& /*node*/) const { return false; }
  /// The device's own rewrites, on a specialised graph whose elementwise nodes are already Pointwise or Fused.
  virtual void rewrite(Graph& graph, Precision precision, FusionChoices& choices) const = 0;
  /// What the kernels for `step` ask of its operands, whose layouts are so far only proposals. Nothing means that
  /// there is no kernel: every operand is then made dense in the model's type, for `reference_kernel`.
  virtual std::optional<Needs> needs(const Step& step) const = 0;
  /// At least one way to run a step whose operands meet `needs`.
  virtual std::vector<Candidate> candidates(const Step& step) = 0;
  /// A way to run such a step whose code hardly depends on its extents, for sizes whose best kernel is not compiled.
  virtual std::optional<Candidate> general_candidate(const Step& /*step*/) { return std::nullopt; }
  /// A kernel that calls `evaluate_step` on the host. That of an empty step is idle: it does nothing, and is no launch.
  virtual std::shared_ptr<const Kernel> reference_kernel(const Step& step) = 0;
  /// Finishes whatever is best done for many kernels at once, such as compiling. It precedes their first run.
  virtual void prepare(std::span<const std::shared_ptr<const Kernel>> kernels) = 0;

  /// Uninitialised dense memory of the device.
  virtual Tensor allocate(const TensorType& type) = 0;
  /// Copies between dense tensors of one type, each on the host or the device, and waits.
  virtual void copy(const Tensor& source, const Tensor& target) = 0;
  virtual std::unique_ptr<Executor> make_executor() = 0;

  WeightCache& weights() { return weights_; }

 private:
  WeightCache weights_;
};

}  // namespace ferrule
