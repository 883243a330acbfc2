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
  std::optional<ChangingTiming> changing;

  double throughput() const { return static_cast<double>(batch) * 1000 / timing.median; }
  std::int64_t memory_bytes() const { return plan.weight_bytes + timing.working_bytes; }
};

struct OperatorTime {
  std::string operation;
  std::int64_t steps = 0;
  double milliseconds = 0;
};

/// The slowest first.
std::vector<OperatorTime> by_operator(const std::vector<StepTime>& steps) {
  std::vector<OperatorTime> totals;
  for (const auto& [step, milliseconds] : steps) {
    auto total = std::ranges::find(totals, step.operation, &OperatorTime::operation);
    if (total == totals.end()) total = totals.insert(total, {step.operation});
    ++total->steps;
    total->milliseconds += milliseconds;
  }
  std::ranges::stable_sort(totals, std::greater<>(), &OperatorTime::milliseconds);
  return totals;
}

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

ChangingTiming time_ranges(const Engine& engine, const Shapes& middle, const InputFiles& files,
                           const Arguments& arguments) {
  const std::vector<TensorInfo> inputs = engine.inputs();
  Ranges ranges;
  for (const auto& [name, axes] : arguments.ranges) ranges[find_input(inputs, name).name] = axes;
  std::mt19937_64 generator(1);
  return measure_changing(
      engine, [&] { return draw_shapes(middle, ranges, generator); },
      [&](const Shapes& shapes) { return make_inputs(inputs, shapes, files); }, arguments.seconds);
}

Json json_of(const Spread& spread) {
  return Json::object({{"mean_ms", spread.mean}, {"median_ms", spread.median}, {"max_ms", spread.most}});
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
  if (const std::optional<ChangingTiming>& changing = measured.changing) {
    result.set("changing_sizes", Json::object({{"requests", changing->requests},
                                               {"sizes", changing->sizes},
                                               {"first_call", json_of(changing->first_call)},
                                               {"steady", json_of(changing->steady)}}));
  }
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
  Json operators = Json::array();
  for (const auto& [operation, count, milliseconds] : by_operator(measured.steps))
    operators.push(Json::object({{"operation", operation}, {"steps", count}, {"ms", milliseconds}}));
  result.set("operators", operators);
  return result;
}

void print_json(const std::vector<Case>& cases) {
  const EngineInfo& info = cases[0].info;
  Json result = json_of(cases[0]);
  result.set("device", info.device);
  result.set("device_name", info.device_name);
  result.set("precision", to_string(info.precision));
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
  const auto share = [&](double part) { return fixed(total > 0 ? 100 * part / total : 0, 1) + "%"; };
  std::vector<std::vector<std::string>> rows = {{"ms", "share", "operation", "kernel", "output", "layers"}};
  for (const auto& [step, milliseconds] : measured.steps) {
    rows.push_back({fixed(milliseconds, 4), share(milliseconds), step.operation, step.kernel,
                    step.outputs.empty() ? "" : to_string(step.outputs[0]), step.name});
  }
  print(join("\nbatch ", measured.batch, ": ", measured.steps.size(), " steps, which take ", fixed(total, 3),
             " ms one at a time"));
  print_table(rows, 0b11);
  rows = {{"ms", "share", "steps", "operation"}};
  for (const auto& [operation, count, milliseconds] : by_operator(measured.steps))
    rows.push_back({fixed(milliseconds, 4), share(milliseconds), join(count), operation});
  print("");
  print_table(rows, 0b111);
}

void print_changing(const ChangingTiming& changing) {
  const auto row = [](const char* name, const Spread& spread) {
    return std::vector<std::string>{name, fixed(spread.mean, 3), fixed(spread.median, 3), fixed(spread.most, 3)};
  };
  print(join("\n", changing.requests, " requests of ", changing.sizes, " sizes"));
  print_table({{"", "mean ms", "median ms", "worst ms"},
               row("first call", changing.first_call),
               row("steady", changing.steady)},
              0b1110);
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
    if (measured.changing) print_changing(*measured.changing);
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
    Case measured{batch, engine.info()};
    if (!arguments.ranges.empty()) measured.changing = time_ranges(engine, shapes, files, arguments);
    measured.plan = engine.plan(shapes);
    measured.timing = measure(engine, inputs, arguments.seconds);
    if (arguments.profile) measured.steps = profile(engine, inputs, arguments.seconds / 2);
    measured.peak_bytes = measured.info.device == "cpu" ? peak_resident_bytes() : measured.memory_bytes();
    cases.push_back(std::move(measured));
  }
  (arguments.json ? print_json : print_text)(cases);
}

}  // namespace ferrule::cli
