#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/network.hpp"
#include "ferrule/quantisation.hpp"

namespace ferrule {

/// Gives GPU memory that is aligned to 256 bytes and freed with the last copy of the pointer, or null if there is none.
using DeviceAllocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

struct LoadOptions {
  /// `auto`, `cpu`, `cuda` or `cuda:N`. `auto` takes the GPU if one works, else the CPU, and logs why.
  std::string device = "auto";
  /// CPU threads; 0 means the cores this process may use.
  int threads = 0;
  /// The most bytes that the weights and the working memory of one run may take. 0 means no limit.
  std::int64_t memory_limit = 0;
  Log log;
  /// Every run draws new random numbers. With a seed, the engine's n-th run always draws the same ones.
  std::optional<std::uint64_t> seed;
  /// Where the engine and its contexts get their GPU memory. By default, from the driver.
  DeviceAllocator allocator;
};

struct BuildOptions {
  std::string device = "auto";
  /// Default: fp32 for a network, and what it has for an engine that is built again.
  std::optional<Precision> precision;
  /// The shapes to tune for. They may override a declared batch or image size. The empty name means the only input.
  Shapes shapes;
  int threads = 0;
  /// From 0, which times nothing, to 3.
  int effort = 1;
  /// As in LoadOptions.
  std::int64_t memory_limit = 0;
  /// Layers that stay in FP32 under any precision, by name or type. `*` stands for any text and `?` for one letter.
  std::vector<std::string> keep_fp32;
  /// Sample data. Layers whose results on it exceed the range of FP16 stay in FP32.
  std::vector<Tensors> check_inputs;
  /// Stored in the engine, over the model's own.
  Metadata metadata;
  Log log;
  ProgressCallback progress;
  /// As in LoadOptions. It is not saved with the engine.
  std::optional<std::uint64_t> seed;
  /// Further shapes to tune for. Neither they nor `shapes` limit what the engine takes.
  std::vector<Shapes> more_shapes;
  /// Keeps the model's own weights too, so that `Engine::refit` can replace them.
  bool refittable = false;
  /// As in LoadOptions.
  DeviceAllocator allocator;

  // These are for int8 and fp8.

  /// Sample inputs, in host memory. Each may hold many rows along its first axis.
  std::vector<Tensors> calibrate;
  /// Ranges by the tensor's name, in the place of those that `calibrate` would give.
  ValueRanges ranges;
  /// The bound on each output's relative L2 error, and on `task_error`. Default: 0.1. Infinity quantises every layer.
  std::optional<double> max_error;
  TaskError task_error;
  /// Layers that are not quantised, named as in `keep_fp32`.
  std::vector<std::string> keep_float;
  /// Makes up the ranges, for timing. The engine is marked as one with random weights is.
  bool random_ranges = false;
};

struct StepInfo {
  /// The model's layers that it runs, joined by ` + `.
  std::string name;
  std::string operation;
  std::string kernel;
  std::vector<TensorType> outputs;
  /// Whether it runs the plain reference on the host.
  bool is_reference = false;
  /// In a PlanInfo, the positions of the earlier steps whose results it reads.
  std::vector<int> sources;
};

/// A part of the working memory, and the steps through which it is in use.
struct ArenaBlock {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;
};

/// How an engine runs inputs of certain shapes on its device.
struct PlanInfo {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<StepInfo> steps;
  std::int64_t weight_bytes = 0;
  std::int64_t arena_bytes = 0;
  std::vector<ArenaBlock> arena;
};

struct EngineInfo {
  /// The model's format and what wrote it.
  std::string source;
  /// Such as `cpu` or `cuda:0`, and the device's own name.
  std::string device;
  std::string device_name;
  Precision precision = Precision::fp32;
  /// The number of layers in the model's file.
  std::int64_t layers = 0;
  bool has_random_weights = false;
  /// The shapes it was built for, where they are known.
  Shapes shapes;
  /// The targets it holds tuning results for.
  std::vector<std::string> tuned_for;
  /// The layers that stay in FP32 although the precision is lower.
  std::vector<std::string> kept_fp32;
  Metadata metadata;
  /// The weights that `Engine::refit` can replace. Empty unless it was built as refittable.
  std::vector<TensorInfo> refittable_weights;
  /// Present if the build quantised it.
  std::optional<QuantisationReport> quantisation;
};

struct StepTime {
  StepInfo step;
  double milliseconds = 0;
};

/// Runs an engine in the caller's own buffers. It owns working memory, so one thread uses it at a time.
class FERRULE_API Context {
 public:
  /// Starts a run. With dense tensors in the device's memory it copies nothing, and after the first run with these
  /// shapes it allocates nothing. On a GPU it may return early: the tensors must stay until `synchronise`, or until
  /// `stream` has passed the run.
  void enqueue(const Tensors& inputs, const Tensors& outputs, std::optional<Stream> stream = {});
  /// Like `enqueue`, into new tensors in the device's memory.
  Tensors launch(const Tensors& inputs, std::optional<Stream> stream = {});
  /// Waits for the last run, and throws if it failed.
  void synchronise();
  /// Runs, waits, and returns new host tensors.
  Tensors run(const Tensors& inputs);

  /// Runs once, and gives the milliseconds by the device's own clock.
  double time(const Tensors& inputs, const Tensors& outputs);
  std::vector<StepTime> profile(const Tensors& inputs);
  /// The working memory it holds, apart from the engine's weights.
  std::int64_t memory_bytes() const;

 private:
  friend struct Access;
  struct State;
  explicit Context(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

/// A built network on one device. It is immutable, any thread may use it, and copies share it.
class FERRULE_API Engine {
 public:
  static Engine load(const std::string& path, const LoadOptions& options = {});
  static Engine load_bytes(std::string_view bytes, const LoadOptions& options = {});
  void save(const std::string& path) const;
  std::string save_bytes() const;

  /// As declared: an extent that may vary is `unknown_extent`.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// Worked out for these input shapes. An input that is left out has the shape it was built for.
  std::vector<TensorInfo> inputs(const Shapes& shapes) const;
  std::vector<TensorInfo> outputs(const Shapes& shapes) const;
  EngineInfo info() const;
  PlanInfo plan(const Shapes& shapes = {}) const;

  Tensors run(const Tensors& inputs) const;
  Context context() const;

  /// A new engine with these weights, by the model's names for them, and this one's kernels. It times nothing.
  Engine refit(const Tensors& weights) const;

  /// Uninitialised memory of the engine's device.
  Tensor allocate(const TensorType& type) const;
  /// Copies between tensors of one type, each on the host or on the engine's device, and waits.
  void copy(const Tensor& source, const Tensor& target) const;

 private:
  friend struct Access;
  struct State;
  explicit Engine(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

FERRULE_API Engine build(const Network& network, const BuildOptions& options = {});
/// Tunes an engine for this device and these shapes, keeping its results for others.
FERRULE_API Engine build(const Engine& engine, const BuildOptions& options = {});

/// Runs the network as it stands, with the plain definition of each operator: slow, and the measure of what is right.
/// It draws the random numbers of an engine's first run with the seed 0.
FERRULE_API Tensors run_reference(const Network& network, const Tensors& inputs);

/// Whether the file starts as a Ferrule engine does. Throws if it cannot be read.
FERRULE_API bool is_engine_file(const std::string& path);

}  // namespace ferrule
