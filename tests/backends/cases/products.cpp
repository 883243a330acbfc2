#include <array>
#include <cmath>
#include <limits>

#include "backends/cases/cases.hpp"
#include "ops/attention.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"

namespace ferrule::testing {
namespace {

struct Operands {
  const char* name;
  Shape left;
  Shape right;
};

void add_matmuls(Cases& cases) {
  const std::vector<Operands> shapes = {
      {"aligned", {128, 64}, {64, 192}},
      {"ragged", {37, 19}, {19, 255}},
      {"vector", {1, 800}, {800, 250}},
      {"long_vectors", {3, 1, 6920}, {6920, 45}},
      {"short_vectors", {2, 2, 8}, {8, 77}},
      {"few_rows", {3, 255}, {255, 10}},
      {"one_column", {29, 72}, {72, 1}},
      {"depth_one", {7, 1}, {1, 24}},
      {"deep", {13, 1300}, {1300, 43}},
      {"tall", {3, 197, 24}, {24, 72}},
      {"tiny_matrices", {300, 4, 4}, {300, 4, 1}},
      {"batched", {2, 3, 11, 24}, {2, 3, 24, 19}},
      {"broadcast", {2, 1, 9, 8}, {3, 8, 40}},
      {"shared_left", {19, 24}, {3, 24, 35}},
      {"large", {70, 544}, {544, 400}},
  };
  for (const Operands& operands : shapes) {
    const std::string name = std::string("matmul_") + operands.name;
    cases.push_back({name, [operands](Sample& s) {
                       return s.add(MatMul{}, {s.input(operands.left), s.weights(operands.right, operands.right[-2]),
                                               s.constant({operands.right[-1]})});
                     }});
    cases.push_back({name + "_run_time", [operands](Sample& s) {
                       return s.add(MatMul{}, {s.input(operands.left), s.input(operands.right)});
                     }});
  }
}

void add_matmul_blocks(Cases& cases) {
  using enum Function;
  const Cases blocks = {
      {"matmul_transposed",
       [](Sample& s) {
         const ValueId left = s.transpose(s.input({2, 24, 19}), {0, 2, 1});
         s.output(s.dense(left, 72));
         return s.add(MatMul{}, {left, s.transpose(s.input({2, 35, 24}), {0, 2, 1})});
       }},
      {"matmul_of_slices",
       [](Sample& s) {
         const ValueId x = s.input({3, 9, 72});
         s.output(s.dense(s.slice(x, 1, 0, 1), 19));
         s.output(s.dense(s.slice(x, 1, 7, 1, -1), 72));
         return s.dense(s.slice(x, 2, 5, 29), 24);
       }},
      {"matmul_by_lines",
       [](Sample& s) {
         const ValueId right = s.transpose(s.input({301, 75}), {1, 0});
         return s.relu(s.add(MatMul{}, {s.input({2, 75}), right, s.constant({301})}));
       }},
      {"matmul_gelu", [](Sample& s) { return s.apply(gelu, {s.dense(s.input({2, 19, 72}), 264)}); }},
      {"matmul_vector_residual",
       [](Sample& s) { return s.relu(s.apply(add, {s.dense(s.input({2, 1, 24}), 70), s.input({2, 1, 70})})); }},
      {"matmul_residual",
       [](Sample& s) { return s.apply(add, {s.dense(s.input({2, 19, 600}), 75), s.input({2, 19, 75})}); }},
      {"matmul_positions",
       [](Sample& s) { return s.apply(add, {s.dense(s.input({3, 7, 24}), 40), s.constant({7, 40})}); }},
      {"matmul_row_scales", [](Sample& s) { return s.apply(mul, {s.dense(s.input({11, 24}), 19), s.input({11, 1})}); }},
      {"matmul_flattened_image",
       [](Sample& s) { return s.relu(s.dense(s.reshape(s.image({2, 19, 4, 3}), {2, -1}), 24)); }},
  };
  cases.insert(cases.end(), blocks.begin(), blocks.end());
}

struct Heads {
  const char* name;
  Shape queries;
  std::int64_t keys;
  std::int64_t width;
  std::optional<Shape> mask;
};

ValueId encoder(Sample& s) {
  const ValueId x = s.input({2, 19, 128});
  const ValueId normalised = s.add(LayerNorm{}, {x, s.constant({128}), s.constant({128})});
  const ValueId packed = s.transpose(s.reshape(s.dense(normalised, 384), {2, 19, 3, 2, 64}), {2, 0, 3, 1, 4});
  const auto part = [&](std::int64_t i) { return s.reshape(s.slice(packed, 0, i, i + 1), {2, 2, 19, 64}); };
  const ValueId heads = s.add(Attention{0.125}, {part(0), part(1), part(2)});
  return s.apply(Function::add, {x, s.dense(s.reshape(s.transpose(heads, {0, 2, 1, 3}), {2, 19, 128}), 128)});
}

/// Two layers that share a mask. Query `q` of image `b` sees the first `reach(b, q)` keys.
ValueId shortened_attention(Sample& s, const Shape& queries, std::int64_t keys, std::int64_t rows, double hidden,
                            const std::function<std::int64_t(std::int64_t, std::int64_t)>& reach) {
  const Shape shape{queries[0], 1, rows, keys};
  Reals mask(shape.count());
  for (std::int64_t i = 0; i < shape.count(); ++i)
    mask[i] = i % keys < reach(i / keys / rows, i / keys % rows) && i % 11 != 5 ? 0 : hidden;
  const ValueId shared = s.input(real_tensor({DType::f32, shape}, mask));
  const Shape cache{queries[0], queries[1], keys, queries[3]};
  s.output(s.add(Attention{0.3}, {s.input(queries), s.input(cache), s.input(cache), shared}));
  return s.add(Attention{0.2}, {s.input(queries), s.input(cache), s.input(cache), shared});
}

void add_shortened_attention(Cases& cases) {
  static constexpr double lowest = std::numeric_limits<float>::lowest();
  cases.push_back({"attention_long_and_causal", [](Sample& s) {
                     return shortened_attention(s, {1, 2, 333, 64}, 400, 333, -HUGE_VAL,
                                                [](std::int64_t, std::int64_t query) { return query + 1; });
                   }});
  // An image with no keys weighs them all alike.
  const auto lengths = [](std::int64_t image, std::int64_t) { return std::array{129, 0, 1, 256, 1100}.at(image); };
  cases.push_back({"attention_with_lengths",
                   [lengths](Sample& s) { return shortened_attention(s, {5, 1, 70, 32}, 301, 1, lowest, lengths); }});
  cases.push_back({"attention_in_a_part_of_a_cache",
                   [lengths](Sample& s) { return shortened_attention(s, {5, 2, 1, 64}, 1500, 1, lowest, lengths); }});
}

void add_attention(Cases& cases) {
  const std::vector<Heads> shapes = {
      {"aligned", {1, 2, 128, 64}, 128, 64},
      {"odd_length", {2, 2, 77, 64}, 197, 64},
      {"odd_heads", {1, 3, 19, 19}, 7, 24},
      {"padded_heads", {2, 3, 41, 26}, 70, 36, Shape{2, 1, 1, 70}},
      {"one_query", {2, 2, 1, 32}, 300, 32},
      {"wide", {1, 1, 33, 128}, 40, 128},
      {"key_mask", {2, 3, 21, 64}, 35, 64, Shape{2, 1, 1, 35}},
      {"full_mask", {2, 2, 49, 32}, 49, 32, Shape{2, 49, 49}},
      {"row_mask", {1, 2, 9, 40}, 11, 40, Shape{9, 1}},
  };
  for (const Heads& heads : shapes) {
    cases.push_back({std::string("attention_") + heads.name, [heads](Sample& s) {
                       const Shape& q = heads.queries;
                       ValueIds inputs{s.input(q), s.input({q[0], q[1], heads.keys, q[3]}),
                                       s.input({q[0], q[1], heads.keys, heads.width})};
                       if (heads.mask) inputs.push_back(s.input(*heads.mask, -6, 1));
                       return s.add(Attention{0.4}, inputs);
                     }});
  }
  cases.push_back({"attention_causal", [](Sample& s) {
                     constexpr std::int64_t length = 70;
                     Reals mask(length * length);
                     for (std::int64_t i = 0; i < length * length; ++i) {
                       mask[i] = i % length > i / length ? -std::numeric_limits<double>::infinity() : 0;
                     }
                     const ValueId keys = s.transpose(s.input({1, 2, 64, length}), {0, 1, 3, 2});
                     return s.add(Attention{0.3}, {s.input({1, 2, length, 64}), keys, s.input({1, 2, length, 64}),
                                                   s.input(real_tensor({DType::f32, {length, length}}, mask))});
                   }});
  cases.push_back({"attention_with_a_row_masked_out", [](Sample& s) {
                     const Reals mask{-std::numeric_limits<double>::infinity(), 0, 0};
                     return s.add(Attention{0.3},
                                  {s.input({1, 2, 3, 32}), s.input({1, 2, 20, 32}), s.input({1, 2, 20, 32}),
                                   s.input(real_tensor({DType::f32, {3, 1}}, mask))});
                   }});
  cases.push_back({"attention_in_encoder", encoder});
}

}  // namespace

void add_product_cases(Cases& cases) {
  add_matmuls(cases);
  add_matmul_blocks(cases);
  add_attention(cases);
  add_shortened_attention(cases);
}

}  // namespace ferrule::testing
