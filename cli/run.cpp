#include <filesystem>

#include "archive.hpp"
#include "base/fail.hpp"
#include "files.hpp"
#include "painter.hpp"
#include "run_video.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

Results run_batch(const Engine& engine, const Batch& batch, const std::vector<std::string>& names) {
  const Tensors outputs = engine.run(batch.tensors);
  Results results;
  for (const std::string& name : names) results.emplace_back(name, outputs.at(name));
  return results;
}

/// The file for each image's picture; none if `target` is empty.
std::vector<std::string> claim_pictures(const std::string& target, const char* option,
                                        const std::vector<std::string>& images) {
  if (target.empty()) return {};
  if (images.empty())
    fail(ErrorCode::invalid_argument, join(option, " has no image to start from"), "give images as --input");
  std::error_code error;
  if (images.size() == 1 && !target.ends_with('/') && !std::filesystem::is_directory(target, error)) {
    file_guard().writes(target, option);
    return {target};
  }
  make_folder(target);
  std::vector<std::string> paths;
  for (const std::string& image : images) {
    paths.push_back(picture_path(target, image));
    file_guard().writes(paths.back(), option, join("the picture of ", quote(image)));
  }
  return paths;
}

}  // namespace

void run_command(const Arguments& arguments) {
  if (names_video(arguments.inputs)) return run_on_video(arguments);
  const InputFiles files = find_input_files(arguments.inputs);
  const Model model(arguments, files.with_array_shapes(arguments.shapes));
  const std::vector<std::string> labels = labels_of(arguments, model.metadata());
  Feed feed(files, model, arguments);
  const std::vector<std::string> names = model.output_names();
  Archive inputs(arguments.save_input, "--save-input", feed.names(), feed.batch_count() > 1);
  Archive outputs(arguments.save, "--save", names, feed.batch_count() > 1);
  const std::vector<std::string> masks = claim_pictures(arguments.mask, "--mask", feed.images());
  const std::vector<std::string> pictures = claim_pictures(arguments.file, "-o", feed.images());
  std::optional<OutputPainter> painter;
  if (!pictures.empty()) painter.emplace(feed.image_settings().input, feed.image_settings().settings, arguments);
  const Engine engine = model.engine(feed.shapes());
  warn_of_random_weights(engine);
  const auto device = feed.images().empty() ? nullptr : vision::FrameDevice::open(engine, log_line);
  feed.stream(device, arguments.decodes_on_host, !masks.empty() || painter);

  std::size_t painted = 0;
  for (std::int64_t index = 0; index < feed.batch_count(); ++index) {
    const Batch batch = feed.batch(index);
    const Results results = run_batch(engine, batch, names);
    {
      const GentleStop keep_the_files_in_step;
      for (const auto& [name, tensor] : batch.tensors) {
        if (!arguments.save_input.empty())
          inputs.add(name, tensor.memory() == Memory::host ? tensor : device->gpu()->fetch(tensor));
      }
      for (const auto& [name, tensor] : results) outputs.add(name, tensor);
      for (std::int64_t row = 0; row < std::ssize(batch.images); ++row, ++painted) {
        if (!masks.empty()) vision::write_image(masks[painted], paint_mask(results, batch, row, labels.size()));
        if (painter) vision::write_image(pictures[painted], painter->paint(results, batch, row));
      }
    }
    if (GentleStop::requested()) fail(ErrorCode::cancelled, "interrupted");
    print_results(results, batch, labels, arguments);
  }
}

}  // namespace ferrule::cli
