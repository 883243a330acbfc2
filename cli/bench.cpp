#include <algorithm>

#include "base/fail.hpp"
#include "feed.hpp"
#include "json.hpp"
#include "terminal.hpp"
#include "timing.hpp"

namespace ferrule::cli {
namespace {

/// The measurements for one set of input shapes.
struct Case {
  std::int64_t batch = 1;
  EngineInfo info;
  PlanInfo plan;
  Timing timing;
  std::vector<StepTime> steps;
  std::int64_t peak_bytes = 0;

  double throughput() const { return static_cast<double>(batch) * 1000 / timing.median; }
  std::int64_t memory_bytes() const { return plan.weight_bytes + timing.working_bytes; }
};

/// The first extent of the first input that has one.
std::int64_t batch_of(const std::vector<TensorInfo>& inputs, const Shapes& shapes) {
  for (const TensorInfo& input : inputs) {
    if (shapes.at(input.name).rank() > 0) return shapes.at(input.name)[0];
  }
  return 1;
}

Shapes with_batch(Shapes shapes, std::int64_t from, std::int64_t to) {
  for (auto& [name, shape] : shapes) {
    if (shape.rank() > 0 && shape[0] == from) shape[0] = to;
  }
  return shapes;
}

Tensors make_inputs(const std::vector<TensorInfo>& inputs, const Shapes& shapes, const InputFiles& files) {
  Tensors tensors = adapt_arrays(files.arrays, inputs);
  for (const auto& [name, array] : tensors) {
    if (array.shape() == shapes.at(name)) continue;
    fail(ErrorCode::invalid_shape,
         join("the array for ", quote(name), " is ", array.shape(), ", not ", shapes.at(name)),
         "leave out --batch and --shape; an array is timed as it is");
  }
  tensors.merge(random_inputs(inputs, shapes));
  return tensors;
}

Json json_of(const Case& measured) {
  Json result = Json::object({{"batch", measured.batch},
                              {"median_ms", measured.timing.median},
                              {"p99_ms", measured.timing.p99},
                              {"min_ms", measured.timing.least},
                              {"with_copies_ms", measured.timing.with_copies},
                              {"samples_per_second", measured.throughput()},
                              {"runs", measured.timing.runs},
                              {"peak_memory_bytes", measured.peak_bytes},
                              {"weight_bytes", measured.plan.weight_bytes},
                              {"arena_bytes", measured.plan.arena_bytes},
                              {"inputs", measured.plan.inputs},
                              {"outputs", measured.plan.outputs}});
  if (measured.steps.empty()) return result;
  Json steps = Json::array();
  for (const auto& [step, milliseconds] : measured.steps) {
    steps.push(Json::object({{"name", step.name},
                             {"operation", step.operation},
                             {"kernel", step.kernel},
                             {"is_reference", step.is_reference},
                             {"ms", milliseconds}}));
  }
  result.set("steps", steps);
  return result;
}

void print_json(const std::vector<Case>& cases) {
  const EngineInfo& info = cases[0].info;
  Json result = json_of(cases[0]);
  result.set("device", info.device);
  result.set("device_name", info.device_name);
  result.set("precision", precision_name(info.precision));
  result.set("random_weights", info.has_random_weights);
  if (cases.size() > 1) {
    Json batches = Json::array();
    for (const Case& measured : cases) batches.push(json_of(measured));
    result.set("batches", batches);
  }
  print(result.text());
}

void print_profile(const Case& measured) {
  double total = 0;
  for (const StepTime& step : measured.steps) total += step.milliseconds;
  std::vector<std::vector<std::string>> rows = {{"ms", "share", "operation", "kernel", "output", "layers"}};
  for (const auto& [step, milliseconds] : measured.steps) {
    rows.push_back({fixed(milliseconds, 4), fixed(total > 0 ? 100 * milliseconds / total : 0, 1) + "%", step.operation,
                    step.kernel, step.outputs.empty() ? "" : to_string(step.outputs[0]), step.name});
  }
  print(join("\nbatch ", measured.batch, ": ", measured.steps.size(), " steps, which take ", fixed(total, 3),
             " ms one at a time"));
  print_table(rows, 0b11);
}

void print_text(const std::vector<Case>& cases) {
  const bool is_host = cases[0].info.device == "cpu";
  std::vector<std::vector<std::string>> rows = {{"device", describe_device(cases[0].info)}};
  add_tensor_rows(rows, "input", cases[0].plan.inputs);
  add_tensor_rows(rows, "output", cases[0].plan.outputs);
  print_table(rows);
  print("");
  rows = {{"batch", "median ms", "p99 ms", "samples/s", "memory", "runs", is_host ? "" : "ms with copies"}};
  for (const Case& measured : cases) {
    const Timing& timing = measured.timing;
    rows.push_back({join(measured.batch), fixed(timing.median, 3), fixed(timing.p99, 3),
                    fixed(measured.throughput(), 1), format_bytes(measured.memory_bytes()), join(timing.runs),
                    is_host ? "" : fixed(timing.with_copies, 3)});
  }
  print_table(rows, ~0U);
  for (const Case& measured : cases) {
    if (!measured.steps.empty()) print_profile(measured);
  }
}

}  // namespace

void bench_command(const Arguments& arguments) {
  Arguments filled = arguments;
  filled.random_weights = true;
  const InputFiles files = find_input_files(arguments.inputs);
  if (!files.images.empty()) {
    fail(ErrorCode::wrong_format, join(quote(files.images.begin()->second[0]), " is not a .npy file"),
         "`ferrule run --save-input FOLDER` makes one from an image");
  }
  const Shapes given = files.with_array_shapes(arguments.shapes);
  const Model model(filled, given);
  const Shapes usual = complete_shapes(model, given);
  const std::int64_t usual_batch = batch_of(model.inputs(), usual);

  std::vector<Case> cases;
  for (const std::int64_t batch : arguments.batches.empty() ? std::vector{usual_batch} : arguments.batches) {
    const Shapes shapes = with_batch(usual, usual_batch, batch);
    const Tensors inputs = make_inputs(model.inputs(), shapes, files);
    const Engine engine = model.engine(shapes);
    show_status(join("timing batch ", batch));
    Case measured{batch, engine.info(), engine.plan(shapes), measure(engine, inputs, arguments.seconds)};
    if (arguments.profile) measured.steps = profile(engine, inputs, arguments.seconds / 2);
    measured.peak_bytes = measured.info.device == "cpu" ? peak_resident_bytes() : measured.memory_bytes();
    cases.push_back(std::move(measured));
  }
  (arguments.json ? print_json : print_text)(cases);
}

}  // namespace ferrule::cli
