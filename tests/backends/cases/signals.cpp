// Fourier transforms, and the layers of speech and language models that other cases miss.
#include "backends/cases/cases.hpp"
#include "ops/attention.hpp"
#include "ops/convolution.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/numeric.hpp"
#include "ops/views.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

ValueId transforms(Sample& s) {
  s.output(s.add(Fourier{.one_sided = true}, {s.input({2, 37, 400, 1}), s.list({2})}));
  s.output(s.add(Fourier{}, {s.input({3, 26, 5, 2}), s.list({1})}));
  s.output(s.add(Fourier{.inverse = true}, {s.input({1, 97, 2}), s.list({1})}));
  s.output(s.add(Fourier{}, {s.input({9, 20, 1}), s.list({1}), s.list({32})}));
  s.output(s.add(Fourier{.inverse = true}, {s.input({2, 20, 2}), s.list({1}), s.list({1})}));
  s.output(s.add(Fourier{true, true}, {s.input({4, 9, 2}), s.list({1}), s.list({15})}));
  s.output(s.add(Fourier{}, {s.input({700, 120, 2}), s.list({1})}));
  s.output(s.add(Fourier{.one_sided = true}, {s.input({2, 7 * 8 * 11 * 32, 1}), s.list({1})}));
  return s.add(Fourier{true, true}, {s.input({11, 33, 2}), s.list({1})});
}

/// Weights that were trained in 16 bits, for each kind of tile and with a ragged end.
ValueId exact_halves(Sample& s, DType trained_as) {
  constexpr std::int64_t depth = 531;
  constexpr std::int64_t columns = 1100;
  const Tensor trained = random_tensor({trained_as, {depth, columns}}, 1, -0.1, 0.1);
  const ValueId weights = s.constant_of(trained.as(DType::f32));
  const auto layer = [&](std::int64_t rows) {
    const ValueId product = s.add(MatMul{}, {s.input({rows, depth}), weights, s.constant({columns})});
    return s.apply(Function::add, {product, s.input({rows, columns})});
  };
  for (const std::int64_t rows : {1, 2, 5}) s.output(layer(rows));
  return layer(13);
}

/// Dilated layers in a row, with residuals, as in a vocoder.
ValueId residual_stack(Sample& s) {
  ValueId x = s.add(Conv{}, {s.input({2, 5, 131}), s.weights({35, 5, 1}, 5)});
  for (const auto& [taps, dilation] : {std::pair(3, 1), {5, 3}, {7, 2}}) {
    const Integers pads{taps / 2 * dilation};
    const Conv conv{Window{.dilations = {dilation}, .pads_begin = pads, .pads_end = pads}};
    const ValueId filtered =
        s.add(conv, {s.apply(Function::leaky_relu, {x}, 0.1), s.weights({35, 35, taps}, 70 * taps)});
    x = s.apply(Function::add, {x, filtered});
  }
  return x;
}

ValueId decoding_attention(Sample& s) {
  const auto attend = [&](std::int64_t queries, std::int64_t keys, std::int64_t depth, std::int64_t width) {
    return s.add(Attention{0.2}, {s.input({2, 3, queries, depth}), s.input({2, 3, keys, depth}),
                                  s.input({2, 3, keys, width}), s.input({2, 1, 1, keys})});
  };
  s.output(attend(3, 1, 5, 3));
  s.output(attend(2, 19, 21, 43));
  s.output(attend(4, 1100, 128, 40));
  s.output(attend(1, 701, 64, 64));
  return attend(1, 300, 64, 64);
}

ValueId grouped_heads(Sample& s) {
  const auto attend = [&](std::int64_t queries, std::int64_t mask_heads) {
    const auto cache = [&] {
      return s.reshape(s.add(Expand{}, {s.input({1, 2, 1, 21, 16}), s.list({1, 2, 3, 21, 16})}), {1, 6, 21, 16});
    };
    const ValueId asking = s.transpose(s.input({1, queries, 6, 16}), {0, 2, 1, 3});
    return s.add(Attention{0.25}, {asking, cache(), cache(), s.input({1, mask_heads, queries, 21})});
  };
  s.output(attend(9, 1));
  s.output(attend(2, 6));
  return attend(1, 1);
}

ValueId reducing_scatters(Sample& s) {
  using enum ScatterMode;
  const ValueId data = s.input({4, 6, 9});
  const ValueIds elements{data, s.input({4, 6, 20}, -9, 9, DType::i64), s.input({4, 6, 20})};
  for (const ScatterMode mode : {add, multiply, min}) s.output(s.add(ScatterElements{-1, mode}, elements));
  s.output(s.add(ScatterElements{0}, {s.input({4, 6}, 0, 99, DType::i64), s.input({7, 5}, -4, 4, DType::i32),
                                      s.input({7, 5}, 0, 99, DType::i64)}));
  return s.add(ScatterND{max}, {data, s.input({30, 2}, -4, 4, DType::i64), s.input({30, 9})});
}

ValueId integer_scatters(Sample& s) {
  const ValueIds operands{s.input({5, 3}, -99, 99, DType::i32), s.input({40, 1}, -5, 4, DType::i64),
                          s.input({40, 3}, -99, 99, DType::i32)};
  s.output(s.add(ScatterND{ScatterMode::max}, operands));
  return s.add(ScatterND{ScatterMode::add}, operands);
}

}  // namespace

void add_signal_cases(Cases& cases) {
  cases.insert(cases.end(), {{"fourier", transforms},
                             {"matmul_exactly_bf16", [](Sample& s) { return exact_halves(s, DType::bf16); }},
                             {"matmul_exactly_f16", [](Sample& s) { return exact_halves(s, DType::f16); }},
                             {"attention_decoding", decoding_attention},
                             {"attention_grouped_heads", grouped_heads},
                             {"conv_1d_residual_stack", residual_stack},
                             {"scatters_that_reduce", reducing_scatters},
                             {.name = "scatters_of_integers", .build = integer_scatters, .only_for_gpus = true}});
}

}  // namespace ferrule::testing
