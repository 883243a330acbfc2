// Operators whose work depends on the values they read. Those are whole numbers or eighths, so that ties occur and
// FP16 holds them exactly.
#include <cmath>

#include "backends/cases/cases.hpp"
#include "base/text.hpp"
#include "ops/convolution.hpp"
#include "ops/detection.hpp"
#include "ops/indexing.hpp"
#include "ops/sampling.hpp"
#include "ops/select.hpp"
#include "ops/sequence.hpp"
#include "ops/views.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

/// Multiples of `unit` in [low, high) times it.
ValueId steps(Sample& s, const Shape& shape, double low, double high, double unit = 1) {
  Reals values = read_reals(random_tensor({DType::i32, shape}, s.inputs().size() + 7, low, high));
  for (double& value : values) value *= unit;
  return s.input(floats(shape, values));
}

ValueId indices(Sample& s, const Shape& shape, double extent) { return s.input(shape, -extent, extent, DType::i64); }

void add_suppression(Cases& cases) {
  using Clip = MulticlassNms::Clip;
  struct Setting {
    const char* name;
    Shape scores;
    MulticlassNms nms;
    double levels = 1024;
    bool shares_boxes = true;
  };
  const Reals window{2, 1, 12, 11};
  const std::vector<Setting> settings = {
      {"many_pairs", {2, 700, 31}, {.score_threshold = 1e-8, .iou_threshold = 0.3, .background_class = 0}},
      {"equal_scores", {1, 2100, 9}, {.rows = 300, .score_threshold = -1, .iou_threshold = 0.1}, 1},
      {"exhausted",
       {1, 6000, 3},
       {.rows = 400, .candidates_per_class = 2000, .iou_threshold = 0.05, .padding_class = -1}},
      {"limits",
       {3, 77, 5},
       {.rows = 50,
        .candidates = 150,
        .kept_per_class = 9,
        .score_threshold = 0.25,
        .iou_threshold = 0.75,
        .inclusive = true,
        .eta = 0.75,
        .order_corners = false,
        .pixels = MulticlassNms::Pixels::areas_and_overlap,
        .clip = Clip::before,
        .window = window},
       8,
       false},
      {"agnostic", {2, 90, 4}, {.rows = -1, .class_agnostic = true, .clip = Clip::after, .window = window}},
      {"nothing", {1, 5, 2}, {.rows = 3, .score_threshold = 2}},
  };
  for (const Setting& setting : settings) {
    cases.push_back({join("nms_", setting.name), [setting](Sample& s) {
                       const Shape& shape = setting.scores;
                       const ValueId boxes =
                           steps(s, {shape[0], shape[1], setting.shares_boxes ? 1 : shape[2], 4}, 0, 16);
                       return s.outputs(setting.nms, {boxes, steps(s, shape, 0, setting.levels, 1 / setting.levels)});
                     }});
  }
  for (const std::int64_t threshold : {0, 2}) {
    cases.push_back({join("cluster_boxes_", threshold), [threshold](Sample& s) {
                       const ClusterBoxes op{.classes = 2,
                                             .rows = 40,
                                             .cell_width = 8,
                                             .cell_height = 4,
                                             .grid_rows = 22,
                                             .coverage_threshold = 0.5,
                                             .group_threshold = threshold,
                                             .epsilon = 0.125,
                                             .least_height = 3};
                       return s.outputs(
                           op, {steps(s, {2, 3, 23, 27}, 0, 8, 0.125), steps(s, {2, 4, 23, 27}, -20, 20, 0.5)});
                     }});
  }
}

ValueId top_k_of_integers(Sample& s) {
  s.output(s.outputs(TopK{0}, {s.input({300, 2}, -9, 9, DType::i64), s.list({300})}));
  return s.outputs(TopK{-1, false}, {s.input({2, 1000}, -99, 99, DType::i32), s.list({5})});
}

ValueId top_k_of_floats(Sample& s) {
  s.output(s.outputs(TopK{1, false}, {steps(s, {3, 19, 5}, -9, 9), s.list({4})}));
  s.output(s.outputs(TopK{1, false}, {steps(s, {3, 700, 5}, -9, 9), s.list({4})}));
  s.output(s.outputs(TopK{-1, false}, {steps(s, {40, 901}, -500, 500), s.list({901})}));
  Reals unusual = read_reals(random_tensor({DType::i32, {1200}}, 1, -50, 50));
  for (const std::size_t at : {3, 700, 1199}) unusual[at] = NAN;
  for (const std::size_t at : {4, 900}) unusual[at] = at == 4 ? HUGE_VAL : -HUGE_VAL;
  for (const bool largest : {false, true}) {
    const ValueId values = s.add(TopK{0, largest}, {s.input(floats({1200}, unusual)), s.list({6})});
    s.output(s.graph().producer(values)->outputs[1]);
  }
  return s.outputs(TopK{}, {steps(s, {1, 20001}, -500, 500), s.list({1500})});
}

/// The count that NonZero is given is too small, too large, or about right.
ValueId non_zero(Sample& s) {
  const auto mask = [&](const Shape& shape, double share) {
    return s.apply(Function::less, {steps(s, shape, 0, 1024), s.scalar(1024 * share)});
  };
  const ValueId sparse = mask({3, 171, 67}, 0.002);
  const ValueId small = s.transpose(mask({7, 13}, 0.5), {1, 0});
  for (const ValueId counted : {sparse, small, mask({5000}, 1), mask({1}, 0)})
    s.output(s.add(CountNonZero{}, {counted}));
  s.output(s.add(NonZero{}, {sparse, s.list({900})}));
  s.output(s.add(NonZero{}, {small, s.list({20})}));
  return s.add(NonZero{}, {mask({9001}, 0.9), s.list({8100})});
}

ValueId padded_nms(Sample& s) {
  const auto keep = [&](const PaddedNms& nms, const Shape& scores, double side) {
    const ValueId by_box = steps(s, {scores[0], scores[2], scores[1]}, -64, 256, 1.0 / 256);
    return s.add(nms, {steps(s, {scores[0], scores[2], 4}, 0, side), s.transpose(by_box, {0, 2, 1})});
  };
  s.output(keep({40, 0.25, 0.5}, {2, 3, 333}, 16));
  s.output(keep({3, -1, 0}, {1, 2, 5}, 16));
  s.output(keep({1, 0.5, 2}, {1, 1, 1}, 16));
  return keep({1500, 0.5, -HUGE_VAL}, {1, 1, 6000}, 32);
}

ValueId cumulative(Sample& s) {
  using enum Cumulative::Mode;
  s.output(s.add(Cumulative{sum, true, true}, {s.input({3, 77}, -9, 9, DType::i64), s.list({1})}));
  s.output(s.add(Cumulative{product}, {s.input({2, 7, 5}, 0.8, 1.2), s.list({1})}));
  s.output(s.add(Cumulative{log_sum_exp, false, true}, {s.input({40, 3}), s.list({0})}));
  return s.add(Cumulative{}, {s.input({300}), s.list({0})});
}

ValueId gathers(Sample& s) {
  const ValueId data = s.input({3, 9, 7, 8});
  s.output(s.add(GatherElements{2}, {data, indices(s, {3, 9, 11, 8}, 7)}));
  s.output(s.add(GatherND{1}, {data, s.add(Cast{DType::i64}, {s.input({3, 4, 2}, -7, 7, DType::i32)})}));
  return s.add(GatherND{}, {s.transpose(data, {3, 2, 1, 0}), indices(s, {5, 2, 3}, 7)});
}

ValueId gather_from_part(Sample& s) {
  return s.add(GatherElements{2}, {s.input({3, 9, 7, 8}), indices(s, {3, 5, 11, 8}, 7)});
}

ValueId scatters(Sample& s) {
  const ValueId data = s.input({5, 9, 8});
  s.output(s.add(ScatterElements{1}, {data, indices(s, {4, 13, 7}, 9), s.input({4, 13, 7})}));
  return s.add(ScatterND{}, {data, indices(s, {3, 11, 2}, 5), s.input({3, 11, 8})});
}

/// Each scatter but the first works in place, except where its data is read later.
ValueId chained_scatters(Sample& s) {
  const auto rows = [&](ValueId data, std::int64_t count) {
    const ValueId places = s.add(Expand{}, {indices(s, {count, 1, 1}, 90), s.list({count, 24, 49})});
    return s.add(ScatterElements{0}, {data, places, s.input({count, 24, 49})});
  };
  const ValueId kept = rows(rows(rows(s.input({90, 24, 49}), 1), 70), 2);
  const ValueId last = rows(kept, 30);
  s.output(s.add(ScatterElements{1}, {kept, indices(s, {90, 9, 49}, 24), s.input({90, 9, 49})}));
  return last;
}

ValueId grid_samples(Sample& s) {
  using enum GridSample::Mode;
  using enum GridSample::Outside;
  const ValueId image = s.transpose(s.input({2, 6, 7, 24}), {0, 3, 1, 2});
  const ValueId grid = steps(s, {2, 5, 9, 2}, -48, 48, 1.0 / 32);
  s.output(s.add(GridSample{nearest, border}, {image, grid}));
  s.output(s.add(GridSample{cubic, reflection}, {image, grid}));
  s.output(
      s.add(GridSample{linear, reflection, true}, {s.input({1, 3, 4, 1, 5}), steps(s, {1, 2, 3, 4, 3}, -9, 9, 0.25)}));
  s.output(s.add(GridSample{.in_elements = true}, {image, steps(s, {2, 5, 9, 2}, -8, 32, 0.25)}));
  return s.add(GridSample{}, {image, grid});
}

ValueId regions(Sample& s) {
  using enum RoiAlign::Mode;
  const ValueIds inputs{s.transpose(s.input({2, 11, 13, 8}), {0, 3, 1, 2}), steps(s, {19, 4}, -12, 60, 0.5),
                        s.input({19}, 0, 2, DType::i64)};
  s.output(s.add(RoiAlign{whole_cells, 3, 2, 0, 0.5}, inputs));
  s.output(s.add(RoiAlign{max, 2, 4, 2, 0.5, false}, inputs));
  return s.add(RoiAlign{average, 2, 4, 0, 0.5}, inputs);
}

ValueId pool_positions(Sample& s) {
  const ArgMaxPool pool{{3, 2}, {.strides = {2, 2}, .pads_begin = {1, 0}, .pads_end = {1, 1}}};
  s.output(s.add(pool, {steps(s, {2, 3, 7, 9}, 0, 5)}));
  return s.add(pool, {s.transpose(steps(s, {1, 6, 7, 8}, 0, 5), {0, 3, 1, 2})});
}

ValueId blocks_to_images(Sample& s) {
  const auto image = [&](const Window& window, const Integers& extents, const Integers& block) {
    Shape shape{2, 3, 1};
    for (const WindowAxis& axis : Col2Im{window}.axes(extents, block)) shape[1] *= axis.kernel, shape[2] *= axis.input;
    return s.add(Col2Im{window}, {s.input(shape), s.list(extents), s.list(block)});
  };
  s.output(image({}, {9, 40}, {2, 3}));
  s.output(image({.strides = {2, 3}, .dilations = {3, 1}, .pads_begin = {4, 0}, .pads_end = {1, 2}}, {11, 14}, {3, 2}));
  s.output(image({.strides = {4}, .pads_begin = {1}, .pads_end = {1}}, {70}, {5}));
  return image({.strides = {2, 1, 1}, .pads_begin = {1, 1, 0}, .pads_end = {0, 1, 2}}, {5, 4, 19}, {3, 2, 3});
}

}  // namespace

void add_selection_cases(Cases& cases) {
  Cases own = {{"top_k_of_integers", top_k_of_integers},
               {"cumulative", cumulative},
               {"gather_from_part", gather_from_part},
               {"pool_positions", pool_positions},
               {"col2im", blocks_to_images}};
  add_suppression(own);
  cases.insert(cases.end(), {{"top_k", top_k_of_floats},
                             {"gather_by_tuples", gathers},
                             {"non_zero", non_zero},
                             {"padded_nms", padded_nms},
                             {"scatters", scatters},
                             {"chained_scatters", chained_scatters},
                             {"grid_samples", grid_samples},
                             {"regions", regions}});
  for (const Case& one : own) cases.push_back({one.name, one.build, true});
}

}  // namespace ferrule::testing
