// What detectors do after their network.
#include "ops/detection.hpp"

#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "ops/select.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::int64_t block_threads = 512;

std::int32_t narrow(std::int64_t number) { return static_cast<std::int32_t>(number); }
std::int32_t limit(std::int64_t number) { return number == MulticlassNms::no_limit ? INT32_MAX : narrow(number); }

/// The walks by their (box, class) pairs, in whole groups. A PaddedNms is a walk for each image and class.
Shape pairs_of(const Step& step) {
  const Shape& scores = step.inputs[1].shape();
  if (step.op.is<PaddedNms>()) return {scores[0], scores[1], round_up(scores[2], 32)};
  return {scores[0], round_up(scores[1] * scores[2], 32)};
}

Launches suppression(const Step& step, const Properties& properties) {
  struct Settings {
    std::array<std::int32_t, 8> numbers;
    std::array<float, 7> reals;
  };
  const Shape pairs = pairs_of(step);
  const Shape& scores = step.inputs[1].shape();
  const auto* padded = step.op.as<PaddedNms>();
  const MulticlassNms nms = padded != nullptr ? padded->walk() : *step.op.as<MulticlassNms>();
  const std::int64_t rows = padded != nullptr ? padded->rows : step.outputs[1].shape()[1];
  const std::int64_t boxes = scores[padded != nullptr ? 2 : 1];
  const std::int64_t classes = padded != nullptr ? 1 : scores[2];
  const std::int64_t walks = pairs.count() / pairs[-1];
  // The walk stops only between runs of 32, and a box that clipping empties is a rival without taking a row.
  const std::int64_t rivals = nms.clip == MulticlassNms::Clip::after ? pairs[-1] : std::min(pairs[-1], rows + 32);
  const auto real = [](double number) { return static_cast<float>(number); };
  const Settings settings{
      {narrow(boxes), narrow(rows), limit(nms.candidates), limit(nms.candidates_per_class), limit(nms.kept_per_class),
       narrow(nms.background_class), narrow(nms.padding_class), narrow(rivals)},
      {real(nms.score_threshold), real(nms.iou_threshold), real(nms.eta), real(nms.window[0]), real(nms.window[1]),
       real(nms.window[2]), real(nms.window[3])}};
  Recipe recipe(padded != nullptr ? "padded_nms.cuh" : "multiclass_nms.cuh");
  recipe.define("CLASSES", classes)
      .define("INCLUSIVE", nms.inclusive ? 1 : 0)
      .define("AGNOSTIC", nms.class_agnostic ? 1 : 0);
  recipe.define("ORDERS_CORNERS", nms.order_corners ? 1 : 0).define("PIXELS", static_cast<int>(nms.pixels));
  recipe.define("CLIP", static_cast<int>(nms.clip)).space("SPACE", pairs, axis_range(0, pairs.rank())).pass(settings);
  std::int64_t scratch = 0;
  // The peaks, the tallies and the rivals.
  for (const std::int64_t bytes : {pairs[-1] / 32 * 8, classes * 12, rivals * 20}) {
    recipe.pointer({Place::Kind::scratch, scratch});
    scratch += round_up(walks * bytes, 16);
  }
  recipe.view("BOXES", input_of(step, 0), {step.inputs[0].shape().rank() - 1, 4}).view("SCORES", input_of(step, 1), {});
  if (padded != nullptr) {
    recipe.view("INDICES", output_of(step, 0), {});
  } else {
    recipe.view("FOUND_BOXES", output_of(step, 0), {2, 4}).view("FOUND_SCORES", output_of(step, 1), {});
    recipe.view("LABELS", output_of(step, 2), {}).view("COUNTS", output_of(step, 3), {});
  }
  Recipe peaks = recipe;
  peaks.define("STAGE", 1).spread(pairs.count(), properties);
  recipe.define("STAGE", 2).grid(walks, block_threads);
  return {{peaks, recipe}, scratch};
}

Candidate clustering(const Step& step, const ClusterBoxes& op, const Toolkit& toolkit) {
  struct Settings {
    std::array<double, 6> reals;
    std::array<std::int32_t, 4> numbers;
  };
  constexpr std::int64_t group_bytes = 40;
  const Shape& shape = step.inputs[0].shape();
  const std::int64_t cells = (op.grid_rows < 0 ? shape[2] : std::min(op.grid_rows, shape[2])) * shape[3];
  const auto real = [](std::int64_t number) { return static_cast<double>(number); };
  std::vector<Recipe> launches;
  for (std::int64_t label = 0; label < op.classes; ++label) {
    Recipe& recipe = launches.emplace_back("cluster_boxes.cuh");
    recipe.pass(Settings{{real(op.cell_width), real(op.cell_height), op.coverage_threshold, op.epsilon,
                          real(op.least_height), real(op.group_threshold)},
                         {narrow(label), narrow(shape[3]), narrow(cells), narrow(op.rows)}});
    recipe.pointer({Place::Kind::scratch})
        .view("COVERAGE", input_of(step, 0), {})
        .view("OFFSETS", input_of(step, 1), {1, 4});
    recipe.view("TABLE", output_of(step, label), {2, 5}).grid(shape[0], block_threads);
  }
  return offer("blocks", 30, toolkit, launches, shape[0] * 2 * cells * group_bytes);
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const auto* clusters = step.op.as<ClusterBoxes>();
  if (clusters != nullptr) return {clustering(step, *clusters, toolkit)};
  const auto write = [&toolkit](const Step& own) { return suppression(own, toolkit.properties()); };
  return {offer_resizable("ranked", 30, toolkit, step, write)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  const bool suppresses = step.op.is<MulticlassNms>() || step.op.is<PaddedNms>();
  const bool suits = suppresses ? pairs_of(step).count() < INT32_MAX / 2 : step.op.is<ClusterBoxes>();
  if (!suits || !is_countable(step)) return std::nullopt;
  return Needs{.outputs = std::vector<Need>(step.outputs.size(), {.preferred = Form::dense})};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "detection"});

}  // namespace
}  // namespace ferrule::cuda
