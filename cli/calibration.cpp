#include "calibration.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "feed.hpp"
#include "ferrule/detection_check.hpp"
#include "footage.hpp"
#include "terminal.hpp"
#include "vision/video/video.hpp"

namespace ferrule::cli {
namespace {

using Words = std::vector<std::string>;

/// Samples of several shapes need an array each. An input's n-th array goes with the others' n-th.
std::vector<Words> by_array(const Words& words) {
  const auto is_array = [](const std::string& word) { return word.ends_with(".npy") || word.ends_with(".pb"); };
  if (!std::ranges::all_of(words, is_array)) return {words};
  std::vector<Words> groups;
  std::map<std::string, std::size_t> counts;
  std::string name;
  for (const std::string& word : words) {
    const std::string path = file_of(word, name);
    const std::size_t index = counts[name]++;
    groups.resize(std::max(groups.size(), index + 1));
    groups[index].push_back(join(name, "=", path));
  }
  return groups;
}

/// Up to twice `least_frames` that are spread evenly over the video, whose length is not known ahead.
void add_frames(std::vector<Tensors>& samples, const std::string& path,
                const std::function<Tensors(const Tensor&)>& prepare) {
  constexpr std::size_t least_frames = 128;
  vision::VideoReader reader(path, {.log = log_line});
  std::vector<Tensors> kept;
  vision::Surface frame;
  for (std::size_t number = 0, step = 1; reader.read(frame, [] { return false; }); ++number) {
    if (number % step != 0) continue;
    kept.push_back(prepare(frame.pixels));
    if (kept.size() < 2 * least_frames) continue;
    for (std::size_t i = 1; i < least_frames; ++i) kept[i] = std::move(kept[2 * i]);
    kept.resize(least_frames);
    step *= 2;
  }
  std::ranges::move(kept, std::back_inserter(samples));
}

/// Of the one input that has pictures.
void add_pictures(std::vector<Tensors>& samples, const Words& paths,
                  const std::function<Tensors(const Tensor&)>& prepare) {
  for (const std::string& path : paths) {
    show_status(join("reading ", path));
    if (has_video_ending(path)) {
      add_frames(samples, path, prepare);
      continue;
    }
    const Tensor image = vision::read_image(path);
    samples.push_back(at_place([&] { return join("in ", path); }, [&] { return prepare(image); }));
  }
}

void add_files(std::vector<Tensors>& samples, const InputFiles& files, const Model& model, const Arguments& arguments) {
  const bool has_video =
      files.images.size() == 1 && std::ranges::any_of(files.images.begin()->second, has_video_ending);
  if (!has_video) {
    const Feed feed(files, model, arguments);
    for (std::int64_t index = 0; index < feed.batch_count(); ++index) {
      show_status(join("reading samples ", index, "/", feed.batch_count()));
      samples.push_back(feed.batch(index).tensors);
    }
    return;
  }
  const ImageSettings image = image_input(find_input(model.inputs(), files.images.begin()->first), model, arguments);
  const vision::Preprocessor preprocessor(image.input, image.settings);
  const Tensors arrays = adapt_arrays(files.arrays, model.inputs());
  add_pictures(samples, files.images.begin()->second, [&](const Tensor& picture) {
    Tensors sample = arrays;
    preprocessor.fill(sample[image.input.name] = Tensor(preprocessor.type(1, picture)), 0, picture);
    return sample;
  });
}

}  // namespace

void add_calibration(BuildOptions& options, const Model& model, const Arguments& arguments) {
  if (arguments.calibrate.empty()) return;
  Arguments singly = arguments;
  singly.batches.clear();
  vision::DetectorOptions detecting = arguments.detector;
  detecting.preprocessing = preprocessing_of(arguments);
  detecting.labels = labels_of(arguments, {});
  const std::optional<vision::DetectionCheck> check =
      model.is_engine() ? std::nullopt : vision::check_detections(model.network(), options, detecting);
  if (check) options.task_error = check->error;
  const bool detects = check && (arguments.command == detect_command || arguments.command == build_command);
  for (const Words& words : by_array(arguments.calibrate)) {
    const InputFiles files = find_input_files(words);
    if (!detects || !files.arrays.empty() || files.images.size() != 1) {
      add_files(options.calibrate, files, model, singly);
      continue;
    }
    const vision::Preprocessing settings = check->detector.preprocessing();
    note(
        join("as for the head ", quote(check->detector.head()), ", the samples are prepared with", flags_of(settings)));
    options.metadata.merge(vision::to_metadata(settings));
    add_pictures(options.calibrate, files.images.begin()->second, [&](const Tensor& picture) {
      Tensors sample;
      check->detector.prepare(picture, sample);
      return sample;
    });
  }
  if (options.calibrate.empty())
    fail(ErrorCode::invalid_argument, "--calibrate names no samples", "give images, a video or arrays");
}

void add_quantisation_rows(std::vector<std::vector<std::string>>& rows, const EngineInfo& info) {
  if (!info.quantisation) return;
  const QuantisationReport& report = *info.quantisation;
  const std::string source = report.calibration_samples > 0
                                 ? join("calibrated on ", report.calibration_samples, " samples")
                             : report.ranges.empty() ? "with made-up ranges, for timing"
                                                     : "with the given ranges";
  rows.push_back({"quantised", join(report.quantised_layers, " layers, ", source)});
  if (report.errors.empty()) rows.push_back({"error", "not measured"});
  for (const auto& [name, error] : report.errors) rows.push_back({"error", join(name, "  ", rounded(error, 2))});
  if (!report.errors.empty())
    rows.push_back(
        {"bound", join(rounded(report.max_error), ", against fp32 on ", report.held_out_samples, " other samples")});
  for (const auto& [layer, error] : report.widened)
    rows.push_back({"kept in floats", join(layer, "  (alone ", rounded(error, 2), ")")});
}

Json json_of(const QuantisationReport& report) {
  Json errors = Json::object();
  for (const auto& [name, error] : report.errors) errors.set(name, error);
  Json widened = Json::array();
  for (const auto& [layer, error] : report.widened) widened.push(Json::object({{"layer", layer}, {"error", error}}));
  return Json::object({{"quantised_layers", report.quantised_layers},
                       {"calibration_samples", report.calibration_samples},
                       {"held_out_samples", report.held_out_samples},
                       {"max_error", report.max_error},
                       {"errors", errors},
                       {"widened", widened}});
}

}  // namespace ferrule::cli
