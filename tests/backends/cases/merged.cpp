// Layers that a GPU merges into one step, and products with many tiles.
#include "backends/cases/cases.hpp"
#include "ops/convolution.hpp"
#include "ops/movement.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"

namespace ferrule::testing {
namespace {

ValueId halve(Sample& s, ValueId x) { return s.add(Pool{.kernel = {2, 2}, .window = {.strides = {2, 2}}}, {x}); }

ValueId projection(Sample& s, std::int64_t channels, std::int64_t kernel, std::int64_t stride) {
  const ValueId x = s.image({2, channels, 13, 11});
  const ValueId body = s.conv(s.relu(s.conv(x, 44, 3, stride)), 136, kernel);
  return s.relu(s.apply(Function::add, {body, s.conv(x, 136, 1, stride)}));
}

ValueId pooled_stem(Sample& s, std::int64_t filters, const Window& window) {
  return s.add(Pool{.kernel = {3, 3}, .window = window},
               {s.apply(Function::leaky_relu, {s.conv(s.input({2, 3, 61, 74}), filters, 7, 2)}, 0.5)});
}

/// A layer of a DenseNet. The division would turn a chunk's padding into NaNs.
ValueId preactivated(Sample& s, const Shape& shape, std::int64_t filters) {
  const ValueId stack = s.add(Concat{1}, {s.image(shape), s.conv(s.image(shape), 8, 1)});
  const Shape channels{shape[1] + 8, 1, 1};
  const ValueId scaled = s.apply(Function::div, {stack, s.constant(channels, 0.5, 2)});
  return s.relu(s.conv(s.relu(s.apply(Function::add, {s.constant(channels), scaled})), filters, 1));
}

ValueId layer_norm(Sample& s, ValueId x, double largest_scale, const LayerNorm& norm = {}) {
  const Shape row{s.shape(x)[-1]};
  return s.add(norm, {x, s.constant(row, -largest_scale, largest_scale), s.constant(row)});
}

/// Norms before the layers, as in a vision transformer, on rows with a large mean.
ValueId norms_before(Sample& s, const Shape& shape) {
  const auto residual = [&](ValueId x, ValueId inner) {
    return s.apply(Function::add, {s.dense(inner, shape[-1]), x});
  };
  ValueId x = residual(s.input(shape, 2, 4), s.input(shape));
  x = residual(x, s.apply(Function::gelu, {s.dense(layer_norm(s, x, 3), 200)}));
  s.output(s.dense(s.add(LayerNorm{.epsilon = 0.1, .centre = false}, {x, s.constant({shape[-1]})}), 72));
  return s.dense(layer_norm(s, x, 0.01), 19);
}

/// Norms after the sums, as in BERT, so that each is a residual too.
ValueId norms_after(Sample& s, const Shape& shape) {
  ValueId x = s.dense(s.input(shape), shape[-1]);
  for (const double largest_scale : {1.0, 5.0}) {
    x = layer_norm(s, x, largest_scale);
    x = s.apply(Function::add, {x, s.dense(s.relu(s.dense(x, 520)), shape[-1])});
  }
  return x;
}

/// Enough pixels for a large GPU to run a 1x1 convolution in the kernel before it.
ValueId many_pixels(Sample& s) { return s.image({1, 32, 181, 191}); }

/// A projection and a residual, each read by the next block's first layer, which is narrower.
ValueId chained_bottlenecks(Sample& s) {
  const ValueId x = many_pixels(s);
  const ValueId block = s.relu(s.apply(Function::add, {s.conv(s.relu(x), 128, 1), s.conv(x, 128, 1)}));
  const ValueId next = s.relu(s.apply(Function::add, {s.conv(s.relu(s.conv(block, 32, 1)), 128, 1), block}));
  s.output(s.conv(next, 8, 1, 8));
  return s.conv(s.relu(s.conv(next, 72, 1)), 8, 1, 2);
}

ValueId mean_of(Sample& s, ValueId x) { return s.add(Reduce{Reduce::Mode::mean, {2, 3}}, {x}); }

ValueId excited(Sample& s, const Shape& shape, std::int64_t hidden) {
  const ValueId x = s.apply(Function::silu, {s.image(shape)});
  const ValueId squeezed = s.apply(Function::silu, {s.conv(mean_of(s, x), hidden, 1)});
  return s.apply(Function::mul, {s.apply(Function::sigmoid, {s.conv(squeezed, shape[1], 1)}), x});
}

}  // namespace

void add_merged_cases(Cases& cases) {
  const Cases added = {
      {"merged_projection", [](Sample& s) { return projection(s, 72, 1, 1); }},
      {"merged_projection_strided", [](Sample& s) { return projection(s, 128, 1, 2); }},
      {"merged_projection_3x3", [](Sample& s) { return projection(s, 24, 3, 2); }},
      {"merged_stem_pool",
       [](Sample& s) { return pooled_stem(s, 64, {.strides = {2, 2}, .pads_begin = {1, 1}, .pads_end = {1, 1}}); }},
      {"merged_stem_pool_overhanging",
       [](Sample& s) { return pooled_stem(s, 20, {.strides = {2, 2}, .rounding = Window::Rounding::up}); }},
      {"merged_stem_of_bytes",
       [](Sample& s) {
         const ValueId pixels = s.add(Cast{DType::f32}, {s.input({2, 21, 26, 3}, 0, 256, DType::u8)});
         const ValueId centred = s.apply(Function::sub, {pixels, s.constant({3}, 100, 130)});
         const ValueId image = s.transpose(s.apply(Function::mul, {centred, s.scalar(1.0 / 64)}), {0, 3, 1, 2});
         return s.add(Pool{.kernel = {2, 2}, .window = {.strides = {2, 2}}}, {s.relu(s.conv(image, 24, 3))});
       }},
      {"merged_stem_of_floats",
       [](Sample& s) {
         return s.conv(s.apply(Function::sub, {s.input({1, 3, 17, 20}), s.constant({3, 1, 1})}), 32, 5, 2);
       }},
      {"merged_stem_collapsed",
       [](Sample& s) { return s.relu(s.conv(s.conv(s.input({2, 3, 21, 18}), 24, 7, 2, 3), 40, 1)); }},
      {"merged_pool", [](Sample& s) { return halve(s, s.conv(s.image({2, 20, 19, 27}), 50, 5)); }},
      {"merged_pool_and_skip",
       [](Sample& s) {
         const ValueId skip = s.relu(s.conv(s.image({2, 32, 24, 40}), 32, 3));
         const ValueId up = s.add(ConvTranspose{{.strides = {2, 2}}}, {halve(s, skip), s.weights({32, 32, 2, 2}, 32)});
         return s.conv(s.add(Concat{1}, {up, skip}), 19, 1);
       }},
      {"merged_siblings",
       [](Sample& s) {
         const ValueId x = s.image({2, 136, 13, 9});
         const auto branch = [&](std::int64_t filters) { return s.relu(s.conv(x, filters, 1)); };
         return s.conv(s.add(Concat{1}, {branch(40), s.conv(branch(104), 16, 1), s.conv(branch(16), 8, 1)}), 8, 1);
       }},
      {"merged_chain", chained_bottlenecks, true},
      {"merged_chain_wide", [](Sample& s) { return s.conv(s.relu(s.conv(many_pixels(s), 512, 1)), 24, 1); }, true},
      {"merged_chain_unstored",
       [](Sample& s) { return s.conv(s.apply(Function::silu, {s.conv(many_pixels(s), 64, 3)}), 19, 1); }, true},
      {"merged_norms_before", [](Sample& s) { return norms_before(s, {3, 67, 192}); }},
      {"merged_norms_before_few_rows", [](Sample& s) { return norms_before(s, {1, 3, 128}); }},
      {"merged_norms_after", [](Sample& s) { return norms_after(s, {2, 45, 256}); }},
      {"merged_norms_after_many_rows", [](Sample& s) { return norms_after(s, {17001, 64}); }, true},
      {"merged_prologue", [](Sample& s) { return preactivated(s, {3, 152, 17, 19}, 128); }},
      {"merged_prologue_narrow", [](Sample& s) { return preactivated(s, {1, 16, 9, 11}, 19); }},
      {"merged_prologue_deep", [](Sample& s) { return preactivated(s, {1, 760, 7, 7}, 72); }},
      {"merged_prologue_alone",
       [](Sample& s) {
         const ValueId x = s.conv(s.image({2, 8, 5, 9}), 16, 1);
         return s.apply(Function::add, {s.conv(s.relu(x), 16, 1), x});
       }},
      {"merged_excitation_large", [](Sample& s) { return excited(s, {2, 24, 61, 47}, 6); }},
      {"merged_excitation_deep", [](Sample& s) { return excited(s, {3, 600, 3, 5}, 150); }},
      {"merged_excitation_ragged", [](Sample& s) { return excited(s, {2, 19, 9, 7}, 1); }},
      {"merged_excitation_dense",
       [](Sample& s) {
         const ValueId x = s.image({2, 44, 11, 6});
         const ValueId hidden = s.relu(s.dense(s.reshape(mean_of(s, x), {2, 44}), 44));
         const ValueId gates = s.reshape(s.apply(Function::sigmoid, {s.dense(hidden, 44)}), {2, 44, 1, 1});
         return s.relu(s.apply(Function::add, {s.input(s.shape(x)), s.apply(Function::mul, {x, gates})}));
       }},
      {"merged_squares",
       [](Sample& s) {
         const ValueId x = s.image({2, 24, 53, 47});
         s.output(x);
         return s.apply(Function::sqrt, {s.add(Reduce{.axes = {2, 3}}, {s.apply(Function::mul, {x, x})})});
       }},
      {"merged_weighted_sum",
       [](Sample& s) {
         const ValueId terms = s.apply(Function::mul, {s.input({3, 1, 21, 12}), s.input({3, 16, 21, 12})});
         return s.add(Reduce{.axes = {3}, .keep_axes = false}, {terms});
       }},
      {"merged_long_distance",
       [](Sample& s) {
         const ValueId terms =
             s.apply(Function::abs, {s.apply(Function::sub, {s.constant({9000}), s.input({3, 9000})})});
         return s.add(Reduce{Reduce::Mode::mean, {1}}, {s.apply(Function::neg, {terms})});
       }},
      {"many_tiles_1x1",
       [](Sample& s) {
         return s.conv(
             s.relu(s.apply(Function::add, {s.conv(s.image({3, 200, 17, 19}), 384, 1), s.image({3, 384, 17, 19})})), 8,
             1);
       }},
      {"many_tiles_3x3", [](Sample& s) { return s.relu(s.conv(s.image({3, 160, 17, 15}), 192, 3)); }},
      {"many_tiles_deep", [](Sample& s) { return s.apply(Function::gelu, {s.dense(s.input({5, 131, 1050}), 256)}); }},
  };
  cases.insert(cases.end(), added.begin(), added.end());
}

}  // namespace ferrule::testing
