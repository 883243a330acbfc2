#pragma once

#include "engine/runtime.hpp"

namespace ferrule {

/// Lets a profile or a comparison see each stage of a run.
struct Watcher {
  /// Called once the plan has run, with the tensors it ran on.
  std::function<void(Executor&, const PlanHandle&, const Bindings&)> plan;
  std::function<void(const Node&, std::span<const Tensor> results, double milliseconds)> host_node;
};

struct RunOptions {
  /// Where new outputs are.
  Memory memory = Memory::host;
  std::optional<Stream> stream;
  const Watcher* watcher = nullptr;
};

/// Checks the caller's tensors and takes them through an engine's stages. One thread uses it at a time.
class Runner {
 public:
  explicit Runner(std::shared_ptr<const Runtime> runtime) : runtime_(std::move(runtime)) {}

  const Runtime& runtime() const { return *runtime_; }
  void enqueue(const Tensors& inputs, const Tensors& outputs, std::optional<Stream> stream);
  /// Gives new tensors. If they are on the host, the run has finished.
  Tensors run(const Tensors& inputs, const RunOptions& options);
  /// The first half of a run whose outputs the caller allocates. `inputs` are in the engine's order. It gives the
  /// outputs' types, which hold until the next call.
  std::span<const TensorType> prepare(std::span<const Tensor> inputs, std::optional<Stream> stream);
  /// Starts the rest of it, into dense tensors of those types that overlap nothing.
  void complete(std::span<const Tensor> outputs, std::optional<Stream> stream);
  double time(const Tensors& inputs, const Tensors& outputs);
  void synchronise();
  std::int64_t memory_bytes() const;
  /// Lets go of the caller's tensors.
  void release();

 private:
  /// What serves the stages at one distance from the start.
  struct Level {
    std::unique_ptr<Executor> executor;
    StageHandle stage;
    std::string key;
    /// The device memory that its stage leaves for the next. It is kept, since allocating stalls a GPU.
    std::shared_ptr<Tensor> results;
  };

  /// Runs every stage but the last. It leaves that one's inputs in `inputs_`, and gives its level.
  Level& reach_last_stage(const Tensors& inputs, const RunOptions& options);
  /// The same for what is in `inputs_`.
  Level& reach_last_stage(const RunOptions& options);
  /// The same for the stages that follow `start`, which is null for the network's own.
  Level& reach_last_stage(const OpenStage* start, const RunOptions& options);
  Level& enter(std::size_t depth, const OpenStage* previous, std::optional<Stream> stream);
  void run_inner_stage(Level& level, const RunOptions& options);
  /// Tensors for the outputs of the level's plan.
  std::vector<Tensor> results_for(Level& level) const;
  // These two are in subgraphs.cpp.
  std::vector<Tensor> run_host_node(const Graph& graph, const Node& node, std::span<const Body> bodies,
                                    const std::map<ValueId, Tensor>& values, const RunOptions& options);
  std::vector<Tensor> run_body(const OpenStage& body, std::span<const Tensor> inputs, const RunOptions& options);
  void execute(Level& level, const Bindings& bindings, const RunOptions& options);
  /// Fills `outputs_`. True if some of them stand in for tensors that kernels cannot write.
  bool bind_outputs(const Tensors& outputs, const Plan& plan, std::optional<Stream> stream);
  void deliver_outputs(const Tensors& outputs) const;
  /// Copies each input that an output would overwrite too soon, and refuses any other overlap.
  void check_overlap(const Plan& plan, std::optional<Stream> stream);
  void check_memory(std::string_view role, const std::string& name, const Tensor& tensor) const;
  Tensor on_host(const Tensor& tensor, std::optional<Stream> stream);
  /// Waits for whatever may still be writing a tensor on the device.
  void wait_for(std::optional<Stream> stream);
  Tensor allocate(const TensorType& type, Memory memory) const;
  bool is_asynchronous() const { return runtime_->backend().traits().memory != Memory::host; }

  std::shared_ptr<const Runtime> runtime_;
  /// These hold the tensors of a run that may be under way. Executors come after them, and so end first.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Tensor random_state_;
  std::deque<Level> levels_;
  /// Runs the bodies of loops and branches.
  std::unique_ptr<Runner> inner_;
  Level* prepared_ = nullptr;
  Executor* running_ = nullptr;
  PlanHandle fence_;
  std::string key_;
  /// `may_share_memory` for the plans of one lineage: by input, output, and whether their types are equal.
  std::map<std::tuple<std::size_t, std::size_t, bool>, bool> may_share_;
  std::uint64_t sharing_lineage_ = 0;
};

/// Copies between tensors of one type and any strides, each on the host or on the back end's device, and waits.
void copy_tensor(Backend& backend, const Tensor& source, const Tensor& target);

}  // namespace ferrule
