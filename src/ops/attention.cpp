#include "ops/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

void scores_to_weights(std::span<double> row, Attention::Undefined undefined) {
  using enum Attention::Undefined;
  const bool is_hidden = std::ranges::all_of(row, [](double score) { return score < 0 && std::isinf(score); });
  softmax_in_place(row, false);
  if (undefined == zeros ? std::isnan(row[0]) : undefined == zeros_if_hidden && is_hidden) std::ranges::fill(row, 0);
}

/// One head's [S, T] of a mask that broadcasts to `scores`; `absent` throughout if there is none.
Reals mask_of_head(const Tensor& given, double absent, const Shape& scores, std::int64_t head) {
  const Tensor mask = broadcast_view(given ? given : scalar_tensor(DType::f32, absent), scores);
  const Strides& steps = mask.strides();
  const std::int64_t offset = head / scores[1] * steps[0] + head % scores[1] * steps[1];
  return read_reals(strided_view(mask, {scores[2], scores[3]}, {steps[2], steps[3]}, offset));
}

}  // namespace

void Attention::fields(Fields& field) {
  field("scale", scale);
  field("undefined", undefined, {"zeros_if_hidden", "nan", "zeros"});
  field("infinity_hides", infinity_hides);
}

Types Attention::infer(const Facts& in) const {
  expect_at_most_inputs(in, 6);
  in.expect_float(0, "queries");
  in.expect_dtype(1, in.dtype(0), "keys");
  in.expect_dtype(2, in.dtype(0), "values");
  in.expect_rank(0, 4, "queries");
  in.expect_rank(1, 4, "keys");
  in.expect_rank(2, 4, "values");
  Shape shape = in.shape(0);
  for (const std::size_t input : {1, 2}) {
    shape[0] = expect_same_extent(shape[0], in.shape(input)[0], "batch sizes");
    shape[1] = expect_same_extent(shape[1], in.shape(input)[1], "numbers of heads");
  }
  expect_same_extent(shape[3], in.shape(1)[3], "lengths of a query and of a key");
  shape[3] = expect_same_extent(in.shape(1)[2], in.shape(2)[2], "numbers of keys and of values");
  expect_broadcasts_to(in, 3, shape, "mask");
  if (in.has(4)) {
    in.expect_dtype(3, in.dtype(0), "mask");
    in.expect_dtype(4, DType::boolean, "visible keys");
    const Fact as_mask{{in.dtype(0), in.shape(4)}};
    expect_broadcasts_to(Facts(std::array{&in[0], &as_mask}), 1, shape, "mask of visible keys");
  }
  if (in.has(5)) {
    in.expect_dtype(5, DType::i32, "counts of keys");
    shape[3] = 1;
    const Fact as_mask{{in.dtype(0), in.shape(5)}};
    expect_broadcasts_to(Facts(std::array{&in[0], &as_mask}), 1, shape, "counts of keys");
  }
  shape[3] = in.shape(2)[3];
  return {{in.dtype(0), shape}};
}

void Attention::evaluate(const Arguments& in, Results out) const {
  const Shape& shape = out[0].shape();
  const std::int64_t queries = shape[2];
  const std::int64_t width = shape[3];
  const std::int64_t keys = in[1].shape()[2];
  const std::int64_t depth = in[1].shape()[3];
  if (keys == 0) return;
  Reals q = read_reals(in[0]);
  for (double& element : q) element *= scale;
  const Reals k = read_reals(permuted_view(in[1], Integers{0, 1, 3, 2}));
  const Reals v = read_reals(in[2]);
  const Shape all_scores{shape[0], shape[1], queries, keys};
  Reals y(out[0].count());
  for (std::int64_t head = 0; head < shape[0] * shape[1]; ++head) {
    const Reals added = mask_of_head(in[3], 0, all_scores, head);
    const Reals visible = mask_of_head(in[4], 1, all_scores, head);
    Reals scores(added.size());
    add_product({q.data() + head * queries * depth, depth}, {k.data() + head * depth * keys, keys},
                {scores.data(), keys}, queries, depth, keys);
    for (std::size_t i = 0; i < scores.size() && in[3]; ++i) {
      if (visible[i] == 0 || (infinity_hides && added[i] == -HUGE_VAL)) scores[i] = 0;
      // A huge mask swallows the score, as it does where a model adds the two itself.
      scores[i] = in[0].dtype() == DType::f64 ? scores[i] + added[i] : static_cast<float>(scores[i] + added[i]);
    }
    for (std::int64_t row = 0; row < queries; ++row) scores_to_weights(std::span(&scores[row * keys], keys), undefined);
    add_product({scores.data(), keys}, {&v[head * keys * width], width}, {&y[head * queries * width], width}, queries,
                keys, width);
  }
  write_reals(y, out[0]);
}

FERRULE_DEFINE_OP(Attention)

}  // namespace ferrule
