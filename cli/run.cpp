#include <algorithm>

#include "base/elements.hpp"
#include "results.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

Tensor without_padding(const Tensor& tensor, const Batch& batch) {
  Shape shape = tensor.shape();
  if (batch.padding == 0 || shape.rank() == 0 || shape[0] != std::ssize(batch.paths) + batch.padding) return tensor;
  shape[0] -= batch.padding;
  return strided_view(tensor, shape, tensor.strides());
}

Results run_batch(const Engine& engine, const Batch& batch, const std::vector<std::string>& chosen) {
  const Tensors outputs = engine.run(batch.tensors);
  Results results;
  for (const TensorInfo& output : engine.outputs()) {
    if (!chosen.empty() && std::ranges::find(chosen, output.name) == chosen.end()) continue;
    results.emplace_back(output.name, without_padding(outputs.at(output.name), batch));
  }
  return results;
}

}  // namespace

void run_command(const Arguments& arguments) {
  const InputFiles files = find_input_files(arguments.inputs);
  const Model model(arguments, files.with_array_shapes(arguments.shapes));
  const std::vector<std::string> labels = labels_of(arguments, model.metadata());
  const Feed feed(files, model, arguments);
  Batch batch = feed.batch(0);
  const Engine engine = model.engine(batch.shapes());
  if (engine.info().has_random_weights) log_line(Severity::warning, "the weights are random, so the results are too");

  Archive inputs(arguments.save_input);
  Archive outputs(arguments.save);
  for (std::int64_t index = 0; index < feed.batch_count(); ++index) {
    if (index > 0) batch = feed.batch(index);
    const Results results =
        run_batch(engine, batch, model.is_engine() ? arguments.outputs : std::vector<std::string>{});
    for (const auto& [name, tensor] : batch.tensors) inputs.add(name, without_padding(tensor, batch));
    for (const auto& [name, tensor] : results) outputs.add(name, tensor);
    if (!arguments.mask.empty()) write_masks(results, batch, arguments.mask, feed.image_count() > 1);
    print_results(results, batch, labels, arguments);
  }
  inputs.write();
  outputs.write();
}

}  // namespace ferrule::cli
