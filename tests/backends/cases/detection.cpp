// Non-maximum suppression. Corners and scores are multiples of a power of two, so that every precision holds them
// exactly, ties are common, and overlaps often equal the threshold.
#include "ops/detection.hpp"

#include "backends/cases/cases.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

using Clip = MulticlassNms::Clip;
using Pixels = MulticlassNms::Pixels;

struct Problem {
  const char* name;
  /// Images, boxes and classes.
  Shape scores;
  MulticlassNms nms;
  bool boxes_per_class = false;
  /// Scores run from -1/4 to 1 in steps of 1 / `levels`.
  double levels = 1024;
  /// Corners are on a grid of 32 by 32 over a square of this side, and a little beyond it.
  double side = 1;
  /// The longest side of a box, in cells. Some boxes have their corners swapped, and some are empty.
  double reach = 12;
};

Tensor boxes_of(const Problem& problem) {
  const Shape shape{problem.scores[0], problem.scores[1], problem.boxes_per_class ? problem.scores[2] : 1, 4};
  Reals corners = read_reals(random_tensor({DType::i32, shape}, 1, -4, 34));
  const Reals sides = read_reals(random_tensor({DType::i32, shape}, 2, -1, problem.reach));
  for (std::size_t i = 0; i < corners.size(); ++i) {
    corners[i] = i % 4 < 2 ? corners[i] * problem.side / 32 : corners[i - 2] + sides[i] * problem.side / 32;
  }
  return floats(shape, corners);
}

Tensor scores_of(const Problem& problem) {
  Reals scores = read_reals(random_tensor({DType::i32, problem.scores}, 3, -problem.levels / 4, problem.levels));
  for (double& score : scores) score /= problem.levels;
  return floats(problem.scores, scores);
}

}  // namespace

void add_detection_cases(Cases& cases) {
  const std::vector<Problem> problems = {
      {"ssd",
       {1, 1917, 21},
       {.candidates_per_class = 100,
        .score_threshold = 1e-8,
        .iou_threshold = 0.6,
        .background_class = 0,
        .padding_class = -1,
        .clip = Clip::output}},
      {"few_survive", {3, 333, 5}, {.score_threshold = 0.98, .iou_threshold = 0.25, .padding_class = -1}},
      {"nothing_survives", {2, 37, 3}, {.rows = 7, .score_threshold = 2}},
      {"many_rounds", {2, 2500, 2}, {.rows = 90, .score_threshold = -1, .iou_threshold = 0}, false, 1024, 1, 30},
      {"all_tied", {1, 700, 3}, {.rows = 300, .iou_threshold = 0.125, .inclusive = true}, false, 1},
      {"classes_fill_up",
       {2, 400, 7},
       {.rows = 50, .candidates_per_class = 9, .kept_per_class = 6, .iou_threshold = 0.1}},
      {"agnostic",
       {2, 500, 9},
       {.candidates = 300,
        .kept_per_class = 8,
        .score_threshold = 0.5,
        .iou_threshold = 0.25,
        .inclusive = true,
        .background_class = 4,
        .class_agnostic = true},
       false,
       16},
      {"caffe",
       {2, 150, 3},
       {.rows = -1,
        .candidates_per_class = 120,
        .iou_threshold = 0.875,
        .eta = 0.75,
        .background_class = 0,
        .order_corners = false},
       true},
      {"clip_before",
       {2, 301, 4},
       {.candidates_per_class = 40, .clip = Clip::before, .window = {0.25, 0, 0.75, 1}},
       true},
      {"clip_after",
       {2, 301, 4},
       {.rows = 60, .kept_per_class = 50, .iou_threshold = 0.2, .clip = Clip::after, .window = {0, 0.5, 0.5, 1}}},
      {"pixels", {1, 600, 2}, {.rows = 200, .iou_threshold = 0.3, .pixels = Pixels::areas_and_overlap}, false, 256, 32},
      {"pixel_areas",
       {1, 600, 2},
       {.rows = 500, .pad_per_class = true, .kept_per_class = 99, .iou_threshold = 0.3, .pixels = Pixels::areas},
       false,
       256,
       32},
      {"one_box", {1, 1, 1}, {.rows = 3, .score_threshold = -1}},
  };
  for (const Problem& problem : problems) {
    cases.push_back({std::string("exact_nms_") + problem.name, [problem](Sample& s) {
                       const ValueId boxes =
                           s.add(problem.nms, {s.input(boxes_of(problem)), s.input(scores_of(problem))});
                       const ValueIds found = s.graph().producer(boxes)->outputs;
                       for (std::size_t i = 1; i < found.size(); ++i) s.output(found[i]);
                       return boxes;
                     }});
  }
}

}  // namespace ferrule::testing
