#include "engine/build.hpp"

#include <algorithm>
#include <charconv>

#include "backends/cpu/backend.hpp"
#include "backends/cuda/backend.hpp"
#include "base/fail.hpp"
#include "engine/calibration/quantise.hpp"
#include "engine/pinning.hpp"
#include "engine/progress.hpp"
#include "engine/stage.hpp"
#include "graph/weight_file.hpp"
#include "passes/passes.hpp"

namespace ferrule {
namespace {

using Settle = std::function<void(Runtime&)>;

/// Nothing for `auto` and `cuda`, which leave the choice of GPU to the back end.
std::optional<int> gpu_ordinal(std::string_view device) {
  if (device == "auto" || device == "cuda") return std::nullopt;
  constexpr std::string_view prefix = "cuda:";
  if (device.starts_with(prefix)) {
    int ordinal = 0;
    const char* end = device.data() + device.size();
    const auto [stop, problem] = std::from_chars(device.data() + prefix.size(), end, ordinal);
    if (problem == std::errc() && stop == end && ordinal >= 0) return ordinal;
  }
  fail(ErrorCode::invalid_argument, join("there is no device ", quote(device)), "use auto, cpu, cuda or cuda:N");
}

void check_range(std::string_view what, std::int64_t value, std::int64_t most) {
  if (value >= 0 && value <= most) return;
  fail(ErrorCode::invalid_argument, join(what, " cannot be ", value), join("give a number from 0 to ", most));
}

/// A GPU that cannot be opened, because it is full, taken or broken, is as good as none.
std::shared_ptr<Backend> open_gpu(const LoadOptions& options) {
  try {
    return cuda::make_backend(gpu_ordinal(options.device), options.allocator);
  } catch (const Exception& exception) {
    const Error& error = exception.error();
    if (error.code != ErrorCode::device_failure && error.code != ErrorCode::out_of_memory) throw;
    fail(ErrorCode::no_device, error.message,
         "check with nvidia-smi that the GPU is neither full nor held by another process, or use --device cpu");
  }
}

/// Under `auto`, a GPU is taken only if `settle` succeeds on it: planning may find that a kernel cannot be compiled.
std::shared_ptr<const Runtime> on_device(const Blueprint& blueprint, const LoadOptions& options, const Settle& settle) {
  constexpr int most_threads = 4096;
  check_range("the number of threads", options.threads, most_threads);
  check_range("the memory limit", options.memory_limit, INT64_MAX);
  const auto start = [&](std::shared_ptr<Backend> backend) {
    const std::string& handicap = backend->traits().handicap;
    if (options.log && !handicap.empty()) options.log(Severity::note, handicap);
    if (options.log && blueprint.precision == Precision::bf16 && !backend->traits().computes_bf16)
      options.log(Severity::note,
                  join(backend->traits().description, " has no BF16 arithmetic, so it computes in FP32"));
    auto runtime = std::make_shared<Runtime>(blueprint, std::move(backend), options);
    settle(*runtime);
    return runtime;
  };
  if (options.device != "cpu") {
    try {
      return start(open_gpu(options));
    } catch (const Exception& exception) {
      if (options.device != "auto" || exception.error().code != ErrorCode::no_device) throw;
      if (options.log) options.log(Severity::note, "running on the CPU: " + exception.error().message);
    }
  }
  return start(cpu::make_backend(options.threads));
}

void note_no_shapes(const BuildOptions& options, const std::string& reason) {
  if (!options.log || options.effort == 0) return;
  options.log(Severity::note, join("nothing is tuned, since ", reason, "; give the usual shapes with --shape"));
}

/// Tunes and plans for `types`, which are `wanted` with a guess for each unknown batch.
void settle_for(Runtime& runtime, const Types& types, const Types& wanted, const BuildOptions& options) {
  if (options.effort == 0) runtime.expect_untuned();
  for (const TensorInfo& input : runtime.blueprint().rules.named(types)) {
    if (input.type.shape.is_concrete()) continue;
    const std::optional<Types> guess = options.effort > 0 ? runtime.guess_types() : std::nullopt;
    if (guess) return runtime.settle(*guess, options.effort, options.progress);
    return note_no_shapes(options, join("input ", quote(input.name), " has the shape ", input.type.shape));
  }
  try {
    runtime.settle(types, options.effort, options.progress);
  } catch (const Exception& exception) {
    const ErrorCode code = exception.error().code;
    if (types == wanted || (code != ErrorCode::invalid_shape && code != ErrorCode::bad_index)) throw;
    note_no_shapes(options, join("a batch of 1 does not fit (", exception.error().message, ")"));
  }
}

}  // namespace

Blueprint make_blueprint(Graph graph, const BuildOptions& options) {
  report_progress(options, "simplifying");
  Blueprint blueprint;
  blueprint.rules = InputRules::after_pruning(graph);
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const auto& [name, value] : *ports) {
      if (!is_storage_only(graph.dtype(value))) continue;
      fail(ErrorCode::invalid_type, join(quote(name), " is ", graph.dtype(value), ", which no input or output can be"),
           "quantise and dequantise inside the network");
    }
  }
  if (options.refittable) blueprint.unsimplified = std::make_shared<const Graph>(graph);
  simplify(graph);
  // Folding tells more of the shapes, and loading would find a fault in them that the build had not.
  check_types(graph);
  move_weights_to_file(graph);
  FERRULE_ASSERT(graph.inputs().size() == blueprint.rules.inputs.size());
  blueprint.graph = std::move(graph);
  return blueprint;
}

std::shared_ptr<const Runtime> build_runtime(Blueprint blueprint, const BuildOptions& options) {
  check_range("the effort", options.effort, 3);
  check_range("the precision", static_cast<int>(options.precision.value_or(Precision::fp32)),
              static_cast<int>(Precision::fp8));
  check_quantisation_options(blueprint, options);
  blueprint.precision = options.precision.value_or(blueprint.precision);
  for (const auto& [key, value] : options.metadata) blueprint.metadata[key] = value;

  blueprint.rules.widen(options.shapes);
  pin_by_name(blueprint.graph, options.keep_fp32);
  if (blueprint.precision != Precision::fp32 && blueprint.precision != Precision::tf32) {
    for (const Pinned& pinned : pin_for_fp16(blueprint.graph)) {
      if (!options.log) continue;
      options.log(Severity::note, join("kept in FP32 for ", pinned.reason, ": ", quote_all(pinned.layers, 3)));
    }
  }
  for (const Tensors& sample : options.check_inputs) {
    report_progress(options, "checking sample data");
    pin_overflows(blueprint, sample, options.threads);
  }

  const Types wanted = blueprint.rules.resolve(options.shapes, blueprint.built_for);
  const Types types = blueprint.rules.with_unit_batch(wanted);
  if (are_concrete(types)) blueprint.check_inputs(types);
  blueprint.built_for.clear();
  for (const TensorInfo& input : blueprint.rules.named(types)) {
    if (input.type.shape.is_concrete()) blueprint.built_for[input.name] = input.type.shape;
  }

  if (!options.shapes.empty() || !options.more_shapes.empty()) blueprint.also_built_for.clear();
  for (const Shapes& shapes : options.more_shapes) {
    blueprint.rules.widen(shapes);
    const Types more = blueprint.rules.resolve(shapes, blueprint.built_for);
    if (are_concrete(more)) blueprint.check_inputs(more);
    Shapes& named = blueprint.also_built_for.emplace_back();
    for (const TensorInfo& input : blueprint.rules.named(more)) {
      if (input.type.shape.is_concrete()) named[input.name] = input.type.shape;
    }
  }

  quantise(blueprint, options, [&](const Blueprint& trial) {
    return load_runtime(
        trial, {.device = options.device, .threads = options.threads, .seed = 0, .allocator = options.allocator});
  });

  report_progress(options, "planning");
  const LoadOptions device{.device = options.device,
                           .threads = options.threads,
                           .memory_limit = options.memory_limit,
                           .log = options.log,
                           .seed = options.seed,
                           .allocator = options.allocator};
  return on_device(blueprint, device, [&](Runtime& runtime) {
    settle_for(runtime, types, wanted, options);
    const bool names_more = !options.more_shapes.empty();
    if (options.effort > 0 && (runtime.backend().traits().compiles || names_more))
      runtime.ready_for_other_sizes(options.effort, options.progress, options.shapes.empty() && !names_more);
  });
}

std::shared_ptr<const Runtime> load_runtime(const Blueprint& blueprint, const LoadOptions& options) {
  return on_device(blueprint, options, [&](Runtime& runtime) {
    // An engine that was worth tuning is worth compiling for before its first request. Otherwise planning waits for
    // that, unless the choice of device depends on it.
    const bool is_readied = runtime.backend().traits().compiles && !blueprint.tunings.empty();
    if (!is_readied && (options.device != "auto" || runtime.backend().traits().memory == Memory::host)) return;
    const Types types = blueprint.rules.resolve({}, blueprint.built_for);
    try {
      if (are_concrete(types)) runtime.settle(types, 0, {});
    } catch (const Exception& exception) {
      // The shapes it was built for may be a guess that does not fit, or too large for this GPU; others may do.
      const ErrorCode code = exception.error().code;
      if (code != ErrorCode::invalid_shape && code != ErrorCode::bad_index && code != ErrorCode::limit_exceeded) throw;
    }
    if (is_readied) runtime.ready_for_other_sizes(0, {});
  });
}

}  // namespace ferrule
