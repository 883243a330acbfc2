#include <algorithm>

#include "api/access.hpp"
#include "base/fail.hpp"
#include "calibration.hpp"
#include "engine/calibration/quantise.hpp"
#include "files.hpp"
#include "results.hpp"
#include "terminal.hpp"
#include "vision/labels/labels.hpp"

namespace ferrule::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

bool knows_all_shapes(const Engine& engine) {
  const Shapes shapes = engine.info().shapes;
  return std::ranges::all_of(engine.inputs(), [&](const TensorInfo& input) {
    const auto found = shapes.find(input.name);
    return (found == shapes.end() ? input.type.shape : found->second).is_concrete();
  });
}

/// A GPU's target ends with its tier.
bool has_tensor_cores(const EngineInfo& info) {
  return std::ranges::any_of(info.tuned_for, [](const std::string& target) {
    return target.starts_with("cuda/") && !target.ends_with("/plain");
  });
}

/// What would be faster on this device, if anything.
std::string speed_hint(const Engine& engine, const EngineInfo& info) {
  const Runtime& runtime = *Access::runtime(engine);
  const bool is_wide = runtime.precision() == Precision::fp32 || runtime.precision() == Precision::tf32;
  if (info.device != "cpu")
    return is_wide && has_tensor_cores(info)
               ? "--precision fp16 is usually much faster on this GPU; `ferrule compare` checks it"
               : "";
  if (info.precision == Precision::fp8) return "a CPU computes FP8's values in FP32; --precision int8 is faster here";
  if (!is_wide || info.quantisation || rounds_activations(runtime.blueprint().graph)) return "";
  return join(runtime.backend().traits().computes_bf16 ? "--precision bf16, or " : "",
              "--precision int8 with --calibrate, is usually faster on this processor");
}

/// The plan for the sizes that the build guessed, if the model takes any.
std::optional<PlanInfo> guessed_plan(const Engine& engine) {
  const Runtime& runtime = *Access::runtime(engine);
  const std::optional<Types> guess = runtime.guess_types();
  if (!guess) return std::nullopt;
  Shapes shapes;
  for (const TensorInfo& input : runtime.blueprint().rules.named(*guess)) shapes[input.name] = input.type.shape;
  try {
    return engine.plan(shapes);
  } catch (const Exception& exception) {
    // The guess may be too large for the memory limit, and nobody asked for it.
    if (exception.error().code == ErrorCode::internal) throw;
    return std::nullopt;
  }
}

void add_plan_rows(Rows& rows, const EngineInfo& info, const PlanInfo& plan) {
  rows.push_back({"layers", join(info.layers, " in the model, ", plan.steps.size(), " after fusion")});
  rows.push_back(
      {"weights", format_bytes(plan.weight_bytes) + (info.has_random_weights && !info.quantisation ? ", random" : "")});
  rows.push_back({"arena", format_bytes(plan.arena_bytes)});
  std::vector<std::string> slow;
  for (const StepInfo& step : plan.steps) {
    if (step.is_reference) slow.push_back(step.name);
  }
  if (!slow.empty()) rows.push_back({"slow steps", join(quote_all(slow, 4), ": plain reference code, on the host")});
}

}  // namespace

void build_command(const Arguments& arguments) {
  const Stopwatch stopwatch;
  Metadata metadata = vision::to_metadata(preprocessing_of(arguments));
  const std::vector<std::string> labels = labels_of(arguments, {});
  if (!labels.empty()) metadata.insert(vision::labels_entry(labels));
  file_guard().writes(arguments.file, "-o", "the engine", FileGuard::Content::engine);
  const Model model(arguments, arguments.shapes);
  const Engine engine = model.build(arguments.shapes, metadata);
  if (!labels.empty()) check_labels_fit(engine.outputs(), labels.size(), arguments.labels);

  const EngineInfo info = engine.info();
  Rows rows = {{"engine", arguments.file}, {"model", info.source}, {"device", describe_device(info)}};
  if (knows_all_shapes(engine)) {
    const PlanInfo plan = engine.plan();
    add_tensor_rows(rows, "input", plan.inputs);
    add_tensor_rows(rows, "output", plan.outputs);
    add_plan_rows(rows, info, plan);
  } else {
    add_tensor_rows(rows, "input", engine.inputs());
    add_tensor_rows(rows, "output", engine.outputs());
    if (const std::optional<PlanInfo> plan = guessed_plan(engine)) {
      add_tensor_rows(rows, "planned for", plan->inputs);
      add_plan_rows(rows, info, *plan);
    } else {
      rows.push_back({"layers", join(info.layers, " in the model, to be fused at the first run")});
    }
  }
  if (const std::string hint = speed_hint(engine, info); !hint.empty()) rows.push_back({"hint", hint});
  add_quantisation_rows(rows, info);
  if (!info.kept_fp32.empty()) rows.push_back({"kept in fp32", quote_all(info.kept_fp32, 12)});
  {
    const GentleStop finish_the_file;
    engine.save(arguments.file);
  }
  rows.push_back({"time", fixed(stopwatch.seconds(), 2) + " s"});
  if (arguments.file != "/dev/stdout") print_table(rows);
}

}  // namespace ferrule::cli
