// Sizes and channel counts that reach the GPU's fused, split and unrolled kernels.
#include "backends/cases/cases.hpp"
#include "ops/attention.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"

namespace ferrule::testing {
namespace {

struct Bottleneck {
  const char* name;
  Shape input;
  std::int64_t expanded;
  std::int64_t kernel;
  std::int64_t stride;
  /// 0 leaves out the projection.
  std::int64_t filters;
  Elementwise activation{Function::clamp, 0, 6};
};

void add_bottlenecks(Cases& cases) {
  const std::vector<Bottleneck> blocks = {
      {"deep", {1, 64, 7, 7}, 384, 3, 1, 64},
      {"strided", {2, 24, 13, 18}, 72, 3, 2, 40},
      {"5x5", {1, 40, 9, 11}, 120, 5, 2, 48, {Function::hard_swish, 1.0 / 6, 0.5}},
      {"unexpanded", {1, 136, 9, 8}, 136, 3, 2, 72},
      {"even_window", {1, 8, 6, 5}, 16, 2, 1, 16},
      {"unprojected", {2, 16, 9, 10}, 88, 3, 1, 0, {Function::silu}},
  };
  for (const Bottleneck& block : blocks) {
    cases.push_back(
        {std::string("bottleneck_") + block.name, [block](Sample& s) {
           const ValueId x = s.input(block.input);
           const ValueId wide =
               block.expanded == block.input[1] ? x : s.add(block.activation, {s.conv(x, block.expanded, 1)});
           const ValueId filtered =
               s.add(block.activation, {s.conv(wide, block.expanded, block.kernel, block.stride, block.expanded)});
           if (block.filters == 0) return filtered;
           const ValueId y = s.conv(filtered, block.filters, 1);
           return s.shape(y) == block.input ? s.apply(Function::add, {y, x}) : y;
         }});
  }
}

/// Heads that lie side by side in memory on the way out too, as in an encoder.
ValueId attention_between_layers(Sample& s, const Shape& shape, std::int64_t keys, bool masked) {
  ValueIds inputs{s.input(shape), s.input({shape[0], shape[1], keys, shape[3]}),
                  s.input({shape[0], shape[1], keys, shape[3]})};
  if (masked) inputs.push_back(s.input({shape[0], 1, 1, keys}, -6, 1));
  const ValueId heads = s.transpose(s.add(Attention{0.3}, inputs), {0, 2, 1, 3});
  return s.add(LayerNorm{}, {s.reshape(heads, {shape[0], shape[2], -1})});
}

ValueId average_then_narrow(Sample& s) {
  const ValueId x = s.transpose(s.input({2, 9, 11, 40}), {0, 3, 1, 2});
  const Window window{.pads_begin = {1, 1}, .pads_end = {1, 1}};
  s.output(s.conv(s.add(Pool{Pool::Mode::average, {3, 3}, window}, {x}), 19, 1));
  const ValueId narrowed = s.conv(s.add(Pool{Pool::Mode::average_padded, {3, 3}, window}, {x}), 16, 1);
  return s.relu(s.apply(Function::add, {narrowed, s.input({2, 16, 9, 11})}));
}

ValueId split_lines(Sample& s) {
  const ValueId image = s.transpose(s.input({1, 101, 103, 16}), {0, 3, 1, 2});
  s.output(s.relu(s.add(LayerNorm{2}, {image, s.constant({16, 1, 1}), s.constant({16, 1, 1})})));
  s.output(s.apply(Function::sigmoid, {s.add(Reduce{Reduce::Mode::mean, {2, 3}}, {image})}));
  return s.add(Softmax{}, {s.input({2, 30011}, -4, 4)});
}

ValueId integer_reductions(Sample& s) {
  using enum Reduce::Mode;
  s.output(s.add(Reduce{max, {1}}, {s.input({5, 70}, 0, 1.02, DType::boolean)}));
  s.output(s.add(Reduce{min, {0}}, {s.input({43, 8}, -100, 100, DType::i8)}));
  s.output(s.add(Reduce{mean, {1}}, {s.input({2, 20001}, -900, 100, DType::i32)}));
  return s.add(ArgReduce{1}, {s.input({3, 50}, -9, 9, DType::i64)});
}

}  // namespace

void add_large_tile_cases(Cases& cases) {
  add_bottlenecks(cases);
  const Cases others = {
      {"attention_whole_head", [](Sample& s) { return attention_between_layers(s, {2, 2, 197, 64}, 197, false); }},
      {"attention_many_heads", [](Sample& s) { return attention_between_layers(s, {70, 10, 5, 32}, 20, true); }},
      {"attention_many_steps", [](Sample& s) { return attention_between_layers(s, {1, 2, 70, 40}, 700, true); }},
      {"attention_two_panels", [](Sample& s) { return attention_between_layers(s, {1, 2, 130, 128}, 150, false); }},
      {"average_then_narrow", average_then_narrow},
      {"split_lines", split_lines},
      {"integer_reductions", integer_reductions, true},
      {"pointwise_large", [](Sample& s) { return s.relu(s.input({541, 1001})); }},
  };
  cases.insert(cases.end(), others.begin(), others.end());
}

}  // namespace ferrule::testing
