// NaNs and infinities must reach the outputs that read them and no others, and exact arithmetic must stay exact.
#include <cmath>

#include "backends/cases/cases.hpp"
#include "base/text.hpp"
#include "ops/attention.hpp"
#include "ops/convolution.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "support/checks.hpp"

namespace ferrule::testing {
namespace {

/// An input with one NaN and one infinity, in different channels and far apart.
ValueId spiked(Sample& s, const Shape& shape) {
  const Tensor values = random_tensor({DType::f32, shape}, 7);
  const std::int64_t plane = values.count() / shape[0] / shape[1];
  values.values<float>()[plane + plane / 3] = NAN;
  values.values<float>()[values.count() - plane / 4] = INFINITY;
  return s.input(values);
}

void add_padded_weights(Cases& cases) {
  for (const auto& [channels, filters, groups] : {std::array{64, 64, 16}, {24, 36, 3}, {128, 128, 2}, {3, 6, 3}}) {
    cases.push_back({join("spike_in_", groups, "_groups_of_", channels / groups),
                     [c = channels, f = filters, g = groups](Sample& s) {
                       const ValueId y = s.conv(spiked(s, {2, c, 13, 11}), f, 3, 1, g);
                       return s.apply(Function::add, {y, s.image(s.shape(y))});
                     }});
  }
  for (const auto& [channels, groups] : {std::array{32, 1}, {8, 1}, {32, 4}}) {
    cases.push_back({join("spike_in_transposed_", channels, "_", groups), [c = channels, g = groups](Sample& s) {
                       const std::int64_t side = c == 8 ? 5 : 3;
                       return s.add(ConvTranspose{{.strides = {2, 2}}, g},
                                    {spiked(s, {1, c, 9, 10}), s.weights({c, 12, side, side}, c)});
                     }});
  }
  cases.push_back({"spike_in_transposed_volume", [](Sample& s) {
                     return s.add(ConvTranspose{{.strides = {2, 2, 2}}},
                                  {spiked(s, {1, 16, 4, 5, 6}), s.weights({16, 12, 3, 2, 3}, 16)});
                   }});
  cases.push_back({"spike_in_shortcut", [](Sample& s) {
                     const ValueId body = s.conv(s.input({2, 40, 6, 5}), 48, 3);
                     return s.apply(Function::add, {body, s.conv(spiked(s, {2, 72, 12, 9}), 48, 1, 2)});
                   }});
  cases.push_back({"spike_in_stem", [](Sample& s) { return s.conv(spiked(s, {1, 3, 41, 38}), 32, 7, 2); }});
  for (const bool expands : {false, true}) {
    cases.push_back({expands ? "spike_in_inverted_residual" : "spike_in_separable", [expands](Sample& s) {
                       const Elementwise relu6{Function::clamp, 0, 6};
                       ValueId x = spiked(s, {1, 32, 14, 14});
                       if (expands) x = s.relu(s.conv(x, 32, 1));
                       return s.conv(s.add(relu6, {s.conv(x, 32, 3, 1, 32)}), 16, 1);
                     }});
  }
  cases.push_back({"spike_in_bounded_inverted_residual", [](Sample& s) {
                     const Elementwise relu6{Function::clamp, 0, 6};
                     const ValueId wide = s.add(relu6, {s.conv(spiked(s, {1, 16, 14, 14}), 48, 1)});
                     return s.conv(s.add(relu6, {s.conv(wide, 48, 3, 1, 48)}), 16, 1);
                   }});
  cases.push_back({"spike_in_max_pool", [](Sample& s) {
                     const ValueId y = s.relu(s.conv(spiked(s, {1, 16, 18, 18}), 32, 1));
                     return s.add(Pool{.kernel = {2, 2}, .window = {.strides = {2, 2}}}, {y});
                   }});
}

/// The last keys hold NaNs and are not visible. The first query sees no key, and the second has only minus infinity.
ValueId selecting_attention(Sample& s, std::int64_t queries, std::int64_t keys, Attention::Undefined undefined) {
  constexpr std::int64_t width = 64;
  const Tensor k = random_tensor({DType::f32, {1, 1, keys, width}}, 3);
  std::fill(k.values<float>().end() - 3 * width, k.values<float>().end(), NAN);
  Reals visible(queries * keys);
  Reals mask(queries * keys);
  for (std::int64_t i = 0; i < queries * keys; ++i) {
    const std::int64_t query = i / keys;
    visible[i] = query > 1 && i % keys < keys - 3 && (i % 7 != 0) ? 1 : 0;
    mask[i] = query == 1 ? -HUGE_VAL : visible[i] == 0 ? -1e4 : 0;
  }
  return s.add(Attention{0.2, undefined}, {s.input({1, 1, queries, width}), s.input(k), s.input({1, 1, keys, width}),
                                           s.input(real_tensor({DType::f32, {queries, keys}}, mask)),
                                           s.input(real_tensor({DType::boolean, {queries, keys}}, visible))});
}

}  // namespace

void add_extreme_cases(Cases& cases) {
  using enum Attention::Undefined;
  add_padded_weights(cases);
  cases.push_back({"attention_selecting_keys", [](Sample& s) { return selecting_attention(s, 70, 151, nan); }});
  cases.push_back({"attention_selecting_few_keys", [](Sample& s) { return selecting_attention(s, 5, 22, zeros); }});
  cases.push_back(
      {"attention_selecting_no_key", [](Sample& s) { return selecting_attention(s, 20, 64, zeros_if_hidden); }});
  for (const auto& [name, undefined] : {std::pair("nan", nan), {"zeros", zeros}, {"hidden", zeros_if_hidden}}) {
    cases.push_back({join("attention_of_few_queries_", name),
                     [rule = undefined](Sample& s) { return selecting_attention(s, 4, 900, rule); }});
  }
  cases.push_back({"attention_hiding_by_infinity", [](Sample& s) {
                     const Tensor keys = random_tensor({DType::f32, {1, 1, 3, 32}}, 3);
                     keys.values<float>().back() = NAN;
                     return s.add(Attention{.scale = 0.2, .infinity_hides = true},
                                  {s.input({1, 1, 9, 32}), s.input(keys), s.input({1, 1, 3, 32}),
                                   s.input(floats({3}, {0, -1, -HUGE_VAL}))});
                   }});
  cases.push_back({"product_whose_parts_overflow", [](Sample& s) {
                     // Along either axis, 16 numbers of 1024 are followed by 16 of its inverse.
                     Reals factors(1024);
                     for (std::size_t i = 0; i < factors.size(); ++i)
                       factors[i] = (i % 32 < 16) == (i < 512) ? 0x1p10 : 0x1p-10;
                     const ValueId x = s.input(floats({32, 32}, factors));
                     s.output(s.add(Reduce{Reduce::Mode::product, {0}}, {x}));
                     return s.apply(Function::tanh, {s.add(Reduce{Reduce::Mode::product, {1}}, {x})});
                   }});
  cases.push_back({"exact_average", [](Sample& s) {
                     const ValueId ones = s.input(floats({1, 8, 43, 3}, Reals(std::size_t{8} * 43 * 3, 1)));
                     return s.apply(Function::floor, {s.add(Pool{Pool::Mode::average, {41, 1}}, {ones})});
                   }});
  cases.push_back({"exact_difference_of_squares", [](Sample& s) {
                     const Tensor values = random_tensor({DType::f32, {300}}, 5);
                     const ValueId x = s.input(values);
                     const ValueId y = s.input(values);
                     const ValueId squares =
                         s.apply(Function::sub, {s.apply(Function::mul, {x, x}), s.apply(Function::mul, {y, y})});
                     return s.apply(Function::sqrt, {squares});
                   }});
}

}  // namespace ferrule::testing
