#include "ferrule/compare.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "feed.hpp"
#include "terminal.hpp"
#include "timing.hpp"

namespace ferrule::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string error_text(double error) { return std::isfinite(error) ? rounded(error, 2) : "not finite"; }

Tensors inputs_of(const InputFiles& files, const Model& model, const Arguments& arguments) {
  const std::vector<TensorInfo> inputs = model.inputs();
  if (!arguments.inputs.empty() || inputs.empty()) return Feed(files, model, arguments).batch(0).tensors;
  if (!arguments.expected.empty()) {
    fail(ErrorCode::invalid_argument, "--expect needs the inputs that the expected values came from", "add --input");
  }
  note("there is no --input, so the data is random");
  return random_inputs(inputs, complete_shapes(model, arguments.shapes));
}

Tensors expected_of(const Arguments& arguments) {
  const InputFiles files = find_input_files(arguments.expected);
  if (files.images.empty()) return files.arrays;
  fail(ErrorCode::wrong_format, "--expect names a file that is not an array", "save the values with numpy.save");
}

void print_steps(const Comparison& result) {
  Rows rows = {{"step", "own error", "accumulated", "kernel", "layers"}};
  for (std::size_t i = 0; i < result.steps.size(); ++i) {
    const auto& [step, own, accumulated] = result.steps[i];
    rows.push_back({join(i == result.first_fault ? "> " : "", i), error_text(own),
                    accumulated ? error_text(*accumulated) : "-", step.kernel,
                    step.name.empty() ? join("(", step.operation, ")") : step.name});
  }
  print_table(rows, 0b111);
}

void print_harm(const Comparison& result) {
  if (result.harm.empty()) return;
  Rows rows = {{"error alone", "quantised layers, the most harmful first"}};
  for (const auto& [layer, error] : result.harm) rows.push_back({error_text(error), layer});
  print("");
  print_table(rows, 0b1);
}

void print_verdict(const Comparison& result) {
  Rows rows;
  for (const OutputError& output : result.outputs) {
    const std::string error = std::isfinite(output.error) ? error_text(output.error) : "not finite, or another shape";
    rows.push_back({"output", join(output.name, "  ", error, output.matches ? "" : "  MISMATCH")});
  }
  rows.push_back({"tolerance", rounded(result.tolerance)});
  if (result.first_fault) {
    const StepError& fault = result.steps[*result.first_fault];
    rows.push_back({"first fault",
                    join("step ", *result.first_fault, ", ", quote(fault.step.name), " (", fault.step.operation, ")")});
  }
  if (!result.advice.empty()) rows.push_back({"advice", result.advice});
  rows.push_back({"result", result.matches ? "the outputs match" : "the outputs do not match"});
  print("");
  print_table(rows);
}

}  // namespace

void compare_command(const Arguments& arguments) {
  const InputFiles files = find_input_files(arguments.inputs);
  CompareOptions options{.expected = expected_of(arguments), .tolerance = arguments.tolerance};
  const Model model(arguments, files.with_array_shapes(arguments.shapes));
  if (!model.is_engine()) options.network = model.network();
  const Batch batch{.tensors = inputs_of(files, model, arguments)};
  const Engine engine = model.engine(batch.shapes());
  show_status("running the reference");
  const Comparison result = compare(engine, batch.tensors, options);
  clear_status();
  print(describe_device(engine.info()));
  print_steps(result);
  print_harm(result);
  print_verdict(result);
  if (model.is_engine() && engine.info().quantisation)
    note(
        "the reference is the quantised network itself; compare the model, with --calibrate, to rank its layers by "
        "harm");
  if (!result.matches) throw Mismatch();
}

}  // namespace ferrule::cli
