#include <filesystem>

#include "archive.hpp"
#include "base/fail.hpp"
#include "files.hpp"
#include "results.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

Results run_batch(const Engine& engine, const Batch& batch, const std::vector<std::string>& names) {
  const Tensors outputs = engine.run(batch.tensors);
  Results results;
  for (const std::string& name : names) results.emplace_back(name, outputs.at(name));
  return results;
}

/// Whether --mask names a folder.
bool claim_masks(const std::string& target, const std::vector<std::string>& images) {
  std::error_code error;
  if (target.empty() ||
      (images.size() < 2 && !target.ends_with('/') && !std::filesystem::is_directory(target, error))) {
    file_guard().writes(target, "--mask");
    return false;
  }
  make_folder(target);
  for (const std::string& image : images)
    file_guard().writes(picture_path(target, image), "--mask", join("the mask of ", quote(image)));
  return true;
}

}  // namespace

void run_command(const Arguments& arguments) {
  const InputFiles files = find_input_files(arguments.inputs);
  const Model model(arguments, files.with_array_shapes(arguments.shapes));
  const std::vector<std::string> labels = labels_of(arguments, model.metadata());
  const Feed feed(files, model, arguments);
  const std::vector<std::string> names = model.output_names();
  Archive inputs(arguments.save_input, "--save-input", feed.names(), feed.batch_count() > 1);
  Archive outputs(arguments.save, "--save", names, feed.batch_count() > 1);
  const bool has_mask_folder = claim_masks(arguments.mask, feed.images());
  Batch batch = feed.batch(0);
  const Engine engine = model.engine(batch.shapes());
  warn_of_random_weights(engine);

  for (std::int64_t index = 0; index < feed.batch_count(); ++index) {
    if (index > 0) batch = feed.batch(index);
    const Results results = run_batch(engine, batch, names);
    {
      const GentleStop keep_the_files_in_step;
      for (const auto& [name, tensor] : batch.tensors) inputs.add(name, tensor);
      for (const auto& [name, tensor] : results) outputs.add(name, tensor);
      if (!arguments.mask.empty()) write_masks(results, batch, arguments.mask, has_mask_folder, labels.size());
    }
    if (GentleStop::requested()) fail(ErrorCode::cancelled, "interrupted");
    print_results(results, batch, labels, arguments);
  }
}

}  // namespace ferrule::cli
