#include <algorithm>

#include "results.hpp"

namespace ferrule::cli {
namespace {

Results run_batch(const Engine& engine, const Batch& batch, const std::vector<std::string>& chosen) {
  const Tensors outputs = engine.run(batch.tensors);
  Results results;
  for (const TensorInfo& output : engine.outputs()) {
    if (!chosen.empty() && std::ranges::find(chosen, output.name) == chosen.end()) continue;
    results.emplace_back(output.name, outputs.at(output.name));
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
  warn_of_random_weights(engine);

  Archive inputs(arguments.save_input);
  Archive outputs(arguments.save);
  for (std::int64_t index = 0; index < feed.batch_count(); ++index) {
    if (index > 0) batch = feed.batch(index);
    const Results results =
        run_batch(engine, batch, model.is_engine() ? arguments.outputs : std::vector<std::string>{});
    for (const auto& [name, tensor] : batch.tensors) inputs.add(name, tensor);
    for (const auto& [name, tensor] : results) outputs.add(name, tensor);
    if (!arguments.mask.empty()) write_masks(results, batch, arguments.mask, feed.image_count() > 1);
    print_results(results, batch, labels, arguments);
  }
  inputs.write();
  outputs.write();
}

}  // namespace ferrule::cli
