#include "backends/cases/cases.hpp"
#include "ops/convolution.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/resize.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

struct Filter {
  const char* name;
  Shape input;
  Shape weights;
  Window window;
  std::int64_t groups = 1;
  Integers output_padding;
};

Window padded(const Integers& begin, const Integers& end, const Integers& strides = {},
              const Integers& dilations = {}) {
  return {.strides = strides, .dilations = dilations, .pads_begin = begin, .pads_end = end};
}

void add_forward(Cases& cases) {
  const Window one = padded({1, 1}, {1, 1});
  const std::vector<Filter> filters = {
      {"1x1", {2, 72, 9, 7}, {255, 72, 1, 1}},
      {"1x1_aligned", {2, 64, 12, 12}, {128, 64, 1, 1}},
      {"1x1_19_filters", {1, 24, 17, 19}, {19, 24, 1, 1}},
      {"1x1_one_filter", {3, 19, 5, 3}, {1, 19, 1, 1}},
      {"1x1_one_pixel", {1, 255, 1, 1}, {72, 255, 1, 1}},
      {"1x1_deep", {1, 1100, 5, 5}, {35, 1100, 1, 1}},
      {"1x1_strided", {2, 24, 11, 8}, {40, 24, 1, 1}, {.strides = {2, 2}}},
      {"1x1_padded", {1, 8, 4, 5}, {8, 8, 1, 1}, padded({1, 0}, {0, 2})},
      {"3x3", {2, 24, 13, 10}, {72, 24, 3, 3}, one},
      {"3x3_aligned", {1, 64, 14, 14}, {64, 64, 3, 3}, one},
      {"3x3_ragged", {3, 19, 7, 9}, {19, 19, 3, 3}, one},
      {"3x3_many_tiles", {2, 16, 45, 50}, {24, 16, 3, 3}, one},
      {"3x3_deep", {1, 290, 5, 6}, {67, 290, 3, 3}, one},
      {"3x3_unpadded", {1, 32, 8, 11}, {3, 32, 3, 3}},
      {"3x3_lopsided", {2, 16, 6, 7}, {24, 16, 3, 3}, padded({0, 2}, {3, 1})},
      {"3x3_one_pixel", {2, 24, 1, 1}, {16, 24, 3, 3}, one},
      {"3x3_strided", {2, 24, 21, 18}, {40, 24, 3, 3}, padded({1, 1}, {1, 1}, {2, 2})},
      {"3x3_strided_same", {1, 32, 12, 10}, {19, 32, 3, 3}, padded({0, 0}, {1, 1}, {2, 2})},
      {"3x3_mixed_strides", {1, 16, 9, 14}, {16, 16, 3, 3}, padded({1, 0}, {0, 1}, {1, 2})},
      {"3x3_dilated", {2, 24, 11, 9}, {24, 24, 3, 3}, padded({2, 3}, {2, 3}, {}, {2, 3})},
      {"3x3_dilated_far", {1, 16, 9, 14}, {19, 16, 3, 3}, padded({6, 4}, {6, 5}, {}, {6, 4})},
      {"5x5_strided", {2, 19, 14, 17}, {35, 19, 5, 5}, padded({2, 1}, {2, 2}, {2, 2})},
      {"5x5", {2, 20, 12, 9}, {50, 20, 5, 5}, padded({2, 2}, {2, 2})},
      {"1x7", {1, 24, 6, 17}, {24, 24, 1, 7}, padded({0, 3}, {0, 3})},
      {"7x1", {2, 16, 17, 5}, {19, 16, 7, 1}, padded({3, 0}, {3, 0})},
      {"3x1", {1, 16, 9, 8}, {24, 16, 3, 1}, padded({1, 0}, {1, 0})},
      {"stem_7x7", {2, 3, 30, 37}, {64, 3, 7, 7}, padded({3, 3}, {3, 3}, {2, 2})},
      {"stem_3x3", {1, 3, 19, 23}, {32, 3, 3, 3}, one},
      {"stem_3x3_strided", {3, 3, 18, 22}, {24, 3, 3, 3}, padded({0, 0}, {1, 1}, {2, 2})},
      {"stem_11x11", {1, 3, 39, 35}, {40, 3, 11, 11}, {.strides = {4, 4}}},
      {"stem_grey", {2, 1, 28, 28}, {20, 1, 5, 5}},
      {"stem_patches", {2, 3, 32, 48}, {72, 3, 16, 16}, {.strides = {16, 16}}},
      {"stem_multiplier", {1, 3, 20, 17}, {24, 1, 7, 7}, padded({3, 3}, {3, 3}, {2, 2}), 3},
      {"grouped", {2, 48, 7, 9}, {38, 24, 3, 3}, one, 2},
      {"grouped_narrow", {1, 32, 8, 8}, {32, 4, 3, 3}, padded({1, 1}, {1, 1}, {2, 2}), 8},
      {"grouped_1x1", {2, 72, 5, 6}, {48, 24, 1, 1}, {}, 3},
      {"grouped_straddling", {2, 168, 17, 9}, {168, 24, 3, 3}, one, 7},
      {"grouped_ragged", {1, 95, 6, 7}, {65, 19, 3, 3}, padded({1, 0}, {1, 2}, {2, 1}), 5},
      {"grouped_wide", {1, 144, 9, 10}, {256, 72, 3, 3}, one, 2},
      {"grouped_few_filters", {2, 120, 5, 9}, {40, 3, 5, 5}, padded({2, 2}, {2, 2}), 40},
      {"grouped_by_eight", {2, 48, 6, 23}, {48, 8, 3, 3}, one, 6},
      {"grouped_by_four", {1, 48, 5, 23}, {48, 4, 3, 3}, one, 12},
      {"grouped_widening", {1, 24, 6, 40}, {32, 3, 3, 3}, padded({0, 1}, {1, 1}, {2, 2}), 8},
      {"grouped_by_two_dilated", {1, 32, 7, 12}, {32, 2, 3, 2}, padded({2, 3}, {2, 0}, {}, {2, 3}), 16},
      {"depthwise_long", {1, 19, 9, 24}, {19, 1, 3, 13}, padded({1, 6}, {1, 6}), 19},
      {"depthwise_3d", {2, 19, 4, 5, 17}, {19, 1, 3, 3, 3}, padded({1, 1, 1}, {1, 1, 1}), 19},
      {"depthwise_3d_strided",
       {1, 16, 7, 5, 9},
       {16, 1, 2, 3, 5},
       padded({3, 1, 2}, {2, 1, 2}, {2, 1, 2}, {2, 1, 1}),
       16},
      {"3d_narrow", {2, 16, 3, 7, 9}, {24, 16, 3, 3, 3}, padded({1, 1, 1}, {1, 1, 1})},
      {"3d_narrow_strided", {1, 8, 6, 9, 10}, {19, 8, 3, 3, 3}, padded({1, 1, 1}, {1, 1, 1}, {2, 2, 2})},
      {"3d_one_plane", {3, 16, 1, 6, 5}, {16, 16, 3, 3, 3}, padded({1, 1, 1}, {1, 1, 1})},
      {"1x1_wide_strided", {2, 68, 9, 8}, {270, 68, 1, 1}, {.strides = {2, 2}}},
      {"depthwise_3x3", {2, 72, 9, 23}, {72, 1, 3, 3}, one, 72},
      {"depthwise_3x3_strided", {1, 19, 15, 44}, {19, 1, 3, 3}, padded({0, 1}, {1, 1}, {2, 2}), 19},
      {"depthwise_5x5", {1, 24, 7, 16}, {24, 1, 5, 5}, padded({2, 2}, {2, 2}), 24},
      {"depthwise_5x5_strided", {2, 40, 11, 17}, {40, 1, 5, 5}, padded({1, 1}, {2, 2}, {2, 2}), 40},
      {"depthwise_7x7", {1, 32, 8, 9}, {32, 1, 7, 7}, padded({3, 3}, {3, 3}), 32},
      {"depthwise_dilated", {1, 24, 9, 10}, {24, 1, 3, 2}, padded({2, 4}, {7, 1}, {1, 3}, {2, 3}), 24},
      {"depthwise_atrous", {2, 16, 19, 33}, {16, 1, 5, 5}, padded({4, 6}, {4, 5}, {1, 1}, {2, 3}), 16},
      {"depthwise_twelve", {2, 12, 6, 17}, {12, 1, 3, 3}, one, 12},
      {"depthwise_five", {1, 5, 9, 16}, {5, 1, 5, 5}, padded({2, 2}, {2, 2}, {2, 2}), 5},
      {"grouped_by_twelve", {1, 36, 5, 9}, {36, 12, 3, 3}, one, 3},
      {"depthwise_few", {2, 3, 6, 7}, {3, 1, 3, 3}, one, 3},
      {"depthwise_planes", {2, 9, 70, 45}, {9, 1, 3, 5}, padded({4, 1}, {1, 7}, {2, 1}, {2, 3}), 9},
      {"depthwise_one_plane", {2, 1, 5, 9}, {1, 1, 7, 7}, padded({3, 3}, {9, 3})},
      {"depthwise_lines", {2, 6, 77}, {6, 1, 4}, padded({3}, {0}), 6},
      {"depthwise_multiplier", {1, 8, 6, 7}, {16, 1, 3, 3}, one, 8},
      {"1d_dilated_5", {1, 32, 70}, {32, 32, 5}, padded({12}, {12}, {}, {6})},
      {"1d_dilated_7", {2, 16, 41}, {24, 16, 7}, padded({9}, {9}, {}, {3})},
      {"1d_depthwise", {2, 24, 37}, {24, 1, 3}, padded({3}, {3}, {}, {3}), 24},
      {"1d", {2, 19, 33}, {24, 19, 3}, padded({2}, {1})},
      {"3d", {2, 6, 5, 6, 7}, {19, 6, 3, 2, 3}, padded({1, 0, 1}, {1, 1, 0}, {1, 2, 1})},
      {"3d_3x3x3", {2, 72, 3, 9, 10}, {40, 72, 3, 3, 3}, padded({1, 1, 1}, {1, 1, 1})},
      {"3d_strided", {2, 24, 7, 6, 9}, {35, 24, 3, 2, 3}, padded({2, 0, 1}, {0, 1, 1}, {2, 1, 2})},
      {"3d_dilated", {2, 16, 7, 5, 6}, {24, 16, 2, 3, 3}, padded({1, 2, 1}, {3, 0, 1}, {2, 1, 1}, {3, 2, 1})},
      {"3d_temporal", {2, 40, 5, 3, 4}, {19, 40, 3, 1, 1}, padded({1, 0, 0}, {1, 0, 0})},
      {"3d_1x1x1", {2, 24, 4, 3, 5}, {32, 24, 1, 1, 1}},
      {"3d_grouped", {1, 48, 4, 5, 6}, {38, 24, 3, 3, 3}, padded({1, 1, 1}, {1, 1, 1}), 2},
      {"3d_stem", {2, 3, 4, 19, 22}, {40, 3, 3, 5, 5}, padded({1, 2, 2}, {2, 2, 2}, {1, 2, 2}, {2, 1, 1})},
  };
  for (const Filter& filter : filters) {
    cases.push_back({std::string("conv_") + filter.name, [filter](Sample& s) {
                       const ValueId weights = s.weights(filter.weights, filter.weights.count() / filter.weights[0]);
                       return s.add(Conv{filter.window, filter.groups},
                                    {s.input(filter.input), weights, s.constant({filter.weights[0]})});
                     }});
  }
}

void add_transposed(Cases& cases) {
  const std::vector<Filter> filters = {
      {"2x2", {2, 72, 5, 7}, {72, 24, 2, 2}, {.strides = {2, 2}}},
      {"2x2_one_filter", {2, 24, 5, 7}, {24, 1, 2, 2}, {.strides = {2, 2}}},
      {"1d_tiling", {2, 8, 9}, {8, 3, 4}, {.strides = {4}}},
      {"4x4", {1, 24, 6, 9}, {24, 19, 4, 4}, padded({1, 1}, {1, 1}, {2, 2})},
      {"3x3", {2, 19, 4, 5}, {19, 3, 3, 3}, padded({1, 1}, {1, 1}, {2, 2}), 1, {1, 1}},
      {"unit_stride", {1, 8, 5, 4}, {8, 24, 3, 3}, padded({1, 0}, {0, 2})},
      {"gaps", {1, 8, 3, 4}, {8, 8, 2, 1}, {.strides = {3, 2}}},
      {"dilated", {1, 6, 4, 5}, {6, 5, 3, 3}, padded({1, 2}, {3, 0}, {2, 3}, {2, 2})},
      {"grouped", {2, 24, 3, 4}, {24, 8, 4, 4}, padded({1, 1}, {1, 1}, {2, 2}), 3},
      {"bilinear", {1, 19, 3, 4}, {19, 1, 16, 16}, padded({4, 4}, {4, 4}, {8, 8}), 19},
      {"depthwise", {2, 24, 5, 17}, {24, 1, 4, 4}, padded({1, 1}, {1, 1}, {2, 2}), 24},
      {"depthwise_six", {1, 6, 5, 9}, {6, 1, 4, 4}, padded({1, 1}, {1, 1}, {2, 2}), 6},
      {"depthwise_dilated", {1, 19, 4, 5}, {19, 1, 3, 2}, padded({1, 2}, {3, 0}, {2, 3}, {2, 2}), 19, {1, 0}},
      {"one_pixel", {3, 24, 1, 1}, {24, 8, 4, 4}, padded({1, 2}, {2, 1}, {2, 2})},
      {"3d", {1, 5, 3, 2, 4}, {5, 7, 2, 3, 2}, {.strides = {2, 2, 2}}},
      {"3d_overlapping", {2, 24, 3, 4, 2}, {24, 11, 3, 4, 3}, padded({1, 1, 0}, {0, 1, 1}, {2, 3, 1})},
  };
  for (const Filter& filter : filters) {
    cases.push_back({std::string("deconv_") + filter.name, [filter](Sample& s) {
                       return s.add(ConvTranspose{filter.window, filter.groups, filter.output_padding},
                                    {s.input(filter.input), s.weights(filter.weights, filter.weights[0]),
                                     s.constant({filter.weights[1] * filter.groups})});
                     }});
  }
}

/// Each kind of convolution with each kind of epilogue.
void add_epilogues(Cases& cases) {
  using enum Function;
  using Tail = std::function<ValueId(Sample&, ValueId)>;
  const auto channels = [](Sample& s, ValueId y) { return s.constant({1, s.shape(y)[1], 1, 1}); };
  const std::vector<std::pair<std::string, Tail>> tails = {
      {"residual_relu", [](Sample& s, ValueId y) { return s.relu(s.apply(add, {s.image(s.shape(y)), y})); }},
      {"leaky_residual",
       [](Sample& s, ValueId y) { return s.apply(add, {s.apply(leaky_relu, {y}, 0.1), s.image(s.shape(y))}); }},
      {"hard_swish_residual",
       [](Sample& s, ValueId y) { return s.apply(add, {s.apply(hard_swish, {y}, 0.7, 0.4), s.image(s.shape(y))}); }},
      {"prelu_clamp",
       [=](Sample& s, ValueId y) { return s.apply(clamp, {s.apply(prelu, {y, channels(s, y)})}, -0.5, 1); }},
      {"program",
       [=](Sample& s, ValueId y) {
         const Shape shape = s.shape(y);
         const ValueId gated = s.apply(mul, {s.apply(silu, {y}), s.input({shape[0], shape[1], 1, 1})});
         return s.apply(add, {s.apply(sub, {gated, s.input(shape)}), s.constant({shape[2], shape[3]})});
       }},
  };
  const std::vector<std::pair<std::string, Tail>> heads = {
      {"1x1", [](Sample& s, ValueId x) { return s.conv(x, 72, 1); }},
      {"3x3", [](Sample& s, ValueId x) { return s.conv(x, 19, 3); }},
      {"dilated",
       [](Sample& s, ValueId x) {
         return s.add(Conv{padded({2, 2}, {2, 2}, {}, {2, 2})}, {x, s.weights({19, 24, 3, 3}, 216)});
       }},
      {"depthwise", [](Sample& s, ValueId x) { return s.conv(x, 24, 3, 1, 24); }},
      {"planes", [](Sample& s, ValueId /*x*/) { return s.conv(s.input({2, 5, 6, 37}), 5, 3, 1, 5); }},
      {"small_groups", [](Sample& s, ValueId x) { return s.conv(s.conv(x, 32, 1), 32, 3, 1, 8); }},
      {"wide_groups", [](Sample& s, ValueId x) { return s.conv(s.conv(x, 96, 1), 51, 3, 1, 3); }},
      {"deep_1x1", [](Sample& s, ValueId x) { return s.conv(s.conv(x, 44, 1), 259, 1); }},
      {"transposed",
       [](Sample& s, ValueId x) {
         return s.add(ConvTranspose{{.strides = {2, 2}}}, {x, s.weights({24, 19, 2, 2}, 24)});
       }},
  };
  for (const auto& head : heads) {
    for (const auto& tail : tails) {
      cases.push_back({"conv_" + head.first + "_" + tail.first,
                       [=](Sample& s) { return tail.second(s, head.second(s, s.input({2, 24, 7, 9}))); }});
    }
  }
}

ValueId inception(Sample& s, std::int64_t width) {
  const ValueId x = s.image({2, 24, 9, 8});
  const ValueId pooled = s.add(Pool{.kernel = {3, 3}, .window = padded({1, 1}, {1, 1})}, {x});
  // The parts are written out of order, so a kernel that strays beyond its slice spoils one that is finished.
  const ValueId last = s.relu(s.conv(x, width, 1));
  const ValueId middle = s.relu(s.conv(s.relu(s.conv(x, 16, 1)), width, 3));
  const ValueId depthwise = s.conv(x, 24, 3, 1, 24);
  const ValueId first = s.relu(s.conv(x, width, 1));
  return s.conv(s.add(Concat{1}, {first, depthwise, middle, last, pooled}), 24, 1);
}

ValueId inverted_residual(Sample& s, const Shape& shape, std::int64_t wide, std::int64_t kernel, std::int64_t stride,
                          const Elementwise& activation) {
  const ValueId x = s.image(shape);
  const ValueId expanded = wide == shape[1] ? x : s.add(activation, {s.conv(x, wide, 1)});
  const ValueId y = s.conv(s.add(activation, {s.conv(expanded, wide, kernel, stride, wide)}), shape[1], 1);
  return stride == 1 ? s.apply(Function::add, {y, x}) : y;
}

void add_blocks(Cases& cases) {
  const Elementwise relu6{Function::clamp, 0, 6};
  const Cases blocks = {
      {"conv_into_aligned_slices", [](Sample& s) { return inception(s, 32); }},
      {"conv_into_odd_slices", [](Sample& s) { return inception(s, 19); }},
      {"conv_of_slices",
       [](Sample& s) {
         const ValueId x = s.image({2, 72, 6, 7});
         s.output(s.conv(s.slice(x, 1, 3, 22), 24, 3));
         s.output(s.conv(s.slice(x, 1, 8, 40), 32, 3, 1, 32));
         s.output(s.conv(s.slice(x, 1, 5, 8), 8, 3));
         s.output(s.conv(s.slice(x, 2, 5, 0, -2), 8, 1));
         return s.conv(s.slice(x, 1, 48, 72), 19, 1);
       }},
      {"conv_of_halves_joined_again",
       [](Sample& s) {
         const ValueId x = s.conv(s.image({2, 16, 9, 7}), 48, 1);
         const ValueId right = s.slice(x, 1, 24, 48);
         const ValueId changed = s.apply(Function::add, {s.conv(right, 24, 3), right});
         return s.conv(s.add(Concat{1}, {s.slice(x, 1, 0, 24), right, changed}), 16, 1);
       }},
      {"conv_channels_last_caller",
       [](Sample& s) {
         const ValueId stem = s.conv(s.transpose(s.input({2, 11, 9, 3}), {0, 3, 1, 2}), 19, 3, 2);
         s.output(s.transpose(s.conv(s.transpose(s.input({1, 6, 7, 19}), {0, 3, 1, 2}), 19, 3), {0, 2, 3, 1}));
         return s.transpose(s.conv(stem, 3, 1), {0, 2, 3, 1});
       }},
      {"conv_detection_heads",
       [](Sample& s) {
         const auto head = [&](const Shape& shape) {
           return s.reshape(s.transpose(s.conv(s.input(shape), 21, 3), {0, 2, 3, 1}), {shape[0], -1, 7});
         };
         return s.apply(Function::sigmoid, {s.add(Concat{1}, {head({2, 24, 5, 5}), head({2, 16, 3, 2})})});
       }},
      {"conv_run_time_weights",
       [](Sample& s) {
         const ValueId x = s.input({2, 16, 6, 7});
         s.output(s.add(Conv{.groups = 16}, {x, s.input({16, 1, 3, 3})}));
         s.output(s.add(ConvTranspose{{.strides = {2, 2}}}, {x, s.input({16, 5, 3, 3})}));
         return s.add(Conv{padded({1, 1}, {1, 1})}, {x, s.input({19, 16, 3, 3}), s.input({19})});
       }},
      {"conv_half_model",
       [](Sample& s) {
         return s.relu(
             s.add(Conv{}, {s.input({1, 24, 7, 6}, -1, 1, DType::f16),
                            s.constant({19, 24, 3, 3}, -0.2, 0.2, DType::f16), s.constant({19}, -1, 1, DType::f16)}));
       }},
      {"conv_3d_residual",
       [](Sample& s) {
         const Conv conv{padded({1, 1, 1}, {1, 1, 1})};
         const ValueId x = s.add(conv, {s.input({2, 3, 3, 6, 7}), s.weights({16, 3, 3, 3, 3}, 81)});
         return s.relu(s.apply(Function::add, {s.add(conv, {x, s.weights({16, 16, 3, 3, 3}, 432)}), x}));
       }},
      {"conv_then_group_norm",
       [](Sample& s) {
         const ValueId x = s.conv(s.input({2, 8, 13, 21}, 3, 4), 36, 1);
         s.output(s.add(LayerNorm{2}, {x}));
         s.output(s.reshape(s.add(LayerNorm{2}, {s.reshape(x, {2, 1, -1})}), {2, 36, 13, 21}));
         return s.reshape(s.add(LayerNorm{2}, {s.reshape(x, {2, 4, -1})}), {2, 36, 13, 21});
       }},
      {"conv_3d_gated",
       [](Sample& s) {
         const auto conv = [&](ValueId x) {
           return s.add(Conv{padded({1, 1, 1}, {1, 1, 1})}, {x, s.weights({24, 24, 3, 3, 3}, 648), s.constant({24})});
         };
         const ValueId x = s.apply(Function::mul, {conv(s.input({2, 24, 3, 5, 6})), s.input({3, 1, 6})});
         return conv(s.relu(s.apply(Function::add, {conv(x), x})));
       }},
      {"conv_of_upsampled",
       [](Sample& s) {
         const ValueId x = s.input({2, 24, 9, 8});
         const ValueId wide = s.add(Resize{}, {x, s.list({2, 24, 18, 24})});
         s.output(s.add(Conv{padded({0, 3}, {2, 1})}, {wide, s.weights({19, 24, 3, 5}, 360)}));
         const ValueId y = s.conv(s.add(Resize{}, {x, s.constant_of(floats({4}, {1, 1, 2, 2}))}), 32, 3);
         return s.relu(s.apply(Function::add, {y, s.image(s.shape(y))}));
       }},
      {"conv_page_wide", [](Sample& s) { return s.conv(s.relu(s.conv(s.input({1, 8, 5, 4}), 1024, 1)), 8, 1); }},
      {"conv_then_pool",
       [](Sample& s) {
         const ValueId y = s.relu(s.conv(s.input({2, 3, 27, 30}), 24, 7, 2));
         return s.add(Pool{.kernel = {3, 3}, .window = padded({1, 1}, {1, 1}, {2, 2})}, {y});
       }},
      {"conv_squeeze_excite",
       [](Sample& s) {
         const ValueId x = s.image({3, 40, 6, 5});
         const ValueId mean = s.add(Reduce{Reduce::Mode::mean, {2, 3}}, {x});
         return s.apply(Function::mul, {x, s.apply(Function::sigmoid, {s.conv(s.relu(s.conv(mean, 10, 1)), 40, 1)})});
       }},
      {"separable_residual", [=](Sample& s) { return inverted_residual(s, {2, 24, 30, 33}, 144, 3, 1, relu6); }},
      {"separable_strided", [=](Sample& s) { return inverted_residual(s, {1, 16, 47, 42}, 100, 3, 2, relu6); }},
      {"separable_silu", [](Sample& s) { return inverted_residual(s, {1, 19, 40, 29}, 120, 5, 1, {Function::silu}); }},
      {"separable_unexpanded", [=](Sample& s) { return inverted_residual(s, {2, 40, 50, 41}, 40, 3, 1, relu6); }},
  };
  cases.insert(cases.end(), blocks.begin(), blocks.end());
}

}  // namespace

void add_convolution_cases(Cases& cases) {
  add_forward(cases);
  add_transposed(cases);
  add_epilogues(cases);
  add_blocks(cases);
}

}  // namespace ferrule::testing
