// Indices and coordinates that come from data, at values far outside their tensors.
#include <limits>

#include "devices.hpp"

namespace ferrule::testing {
namespace {

struct Use {
  std::string operation;
  std::vector<Tensor> inputs;
  /// The input whose last element is replaced.
  std::size_t wild = 0;
  LayerAttributes attributes;
};

Tensor zeros(const Shape& shape, DType dtype = DType::i64) { return {dtype, shape}; }

std::vector<Use> all_uses() {
  const Tensor table = wavy({5, 8});
  const Tensor image = wavy({2, 4, 5, 6});
  const Tensor boxes = floats({2, 4}, {0, 0, 3, 3, 1, 1, 4, 4});
  return {
      {"Gather", {table, zeros({3})}, 1},
      {"Gather", {table, zeros({3}, DType::i32)}, 1, {{"axis", 1}}},
      {"Gather", {table, zeros({})}, 1},
      {"GatherElements", {table, zeros({2, 8})}, 1},
      {"GatherND", {table, zeros({3, 2})}, 1},
      {"GatherND", {image, zeros({2, 1})}, 1, {{"batch_dims", 1}}},
      {"ScatterElements", {table, zeros({1, 8}), wavy({1, 8})}, 1},
      {"ScatterElements", {table, zeros({2, 8}), wavy({2, 8})}, 1, {{"reduction", "add"}}},
      {"ScatterND", {table, zeros({1, 1}), wavy({1, 8})}, 1},
      {"ScatterND", {table, zeros({3, 2}), wavy({3})}, 1, {{"reduction", "max"}}},
      {"TensorScatter", {image, wavy({2, 4, 2, 6}), zeros({2})}, 2},
      {"OneHot", {zeros({3}), integer_tensor({4}), floats({2}, {0, 1})}, 0},
      {"MaxUnpool", {wavy({1, 1, 1, 1}), zeros({1, 1, 1, 1})}, 1, {{"kernel_shape", Integers{2, 2}}}},
      {"ReverseSequence", {table, zeros({8})}, 1},
      {"NegativeLogLikelihoodLoss", {table, zeros({5})}, 1},
      {"RotaryEmbedding", {image, wavy({7, 3}), wavy({7, 3}), zeros({2, 5})}, 3},
      {"RoiAlign", {image, boxes, zeros({2})}, 2, {{"sampling_ratio", 2}}},
      {"RoiAlign", {image, boxes, zeros({2})}, 1, {{"sampling_ratio", 2}}},
      {"RoiAlign", {image, boxes, zeros({2})}, 1},
      {"MaxRoiPool", {image, floats({1, 5}, {0, 0, 0, 3, 3})}, 1, {{"pooled_shape", Integers{2, 2}}}},
      {"GridSample", {image, wavy({2, 2, 2, 2})}, 1},
      {"GridSample", {image, wavy({2, 2, 2, 2})}, 1, {{"padding_mode", "reflection"}, {"mode", "cubic"}}},
      {"GridSample", {image, wavy({2, 2, 2, 2})}, 1, {{"padding_mode", "border"}, {"mode", "nearest"}}},
      {"DeformConv", {image, wavy({2, 4, 1, 1}), wavy({2, 2, 5, 6})}, 2},
  };
}

std::vector<Tensor> wild_versions(const Tensor& tame) {
  constexpr double infinite = std::numeric_limits<double>::infinity();
  std::vector<Tensor> versions;
  if (is_float(tame.dtype())) {
    for (const double value : {1e4, -1e4, 3e9, -3e9, 1e19, 3e38, infinite, -infinite, std::nan("")}) {
      Reals values = read_reals(tame);
      values.back() = value;
      versions.push_back(real_tensor(tame.type(), values));
    }
    return versions;
  }
  // The fifth and sixth are valid once cut to 32 bits.
  for (const std::int64_t value :
       Integers{8, -9, INT32_MAX, INT32_MIN, 1LL << 32, -(1LL << 32), INT64_MAX, INT64_MIN}) {
    Integers values = read_integers(tame);
    values.back() = value;
    versions.push_back(integer_tensor(tame.type(), values));
  }
  return versions;
}

/// Nothing if the run is refused.
std::optional<Tensors> outcome_of(const std::function<Tensors()>& run) {
  try {
    return run();
  } catch (const Exception& exception) {
    const ErrorCode code = exception.error().code;
    EXPECT_TRUE(code == ErrorCode::bad_index || code == ErrorCode::limit_exceeded) << exception.what();
    return std::nullopt;
  }
}

class Indices : public OnDevice {};

TEST_P(Indices, FromDataAreRefusedOrStayInsideTheirTensor) {
  if (!computes()) GTEST_SKIP() << "the stand-in driver runs no kernel";
  for (const Use& use : all_uses()) {
    Network network;
    std::vector<Value> operands;
    for (const Tensor& tensor : use.inputs) {
      operands.push_back(operands.size() == use.wild ? network.input("wild", tensor.type()) : network.constant(tensor));
    }
    network.output("y", network.add(use.operation, operands, {.attributes = use.attributes, .opset = 24})[0]);
    Context context = build_here(network).context();
    for (const Tensor& wild : wild_versions(use.inputs[use.wild])) {
      SCOPED_TRACE(join(use.operation, " with ", read_reals(wild).back()));
      const auto expected = outcome_of([&] { return run_reference(network, {{"wild", wild}}); });
      const auto actual = outcome_of([&] { return context.run({{"wild", wild}}); });
      EXPECT_EQ(actual.has_value(), expected.has_value());
      // A huge coordinate has no digits left to place a sample with.
      if (actual && expected && !is_float(wild.dtype())) {
        EXPECT_TRUE(agree(*actual, *expected));
      }
    }
    const Tensors tame = {{"wild", use.inputs[use.wild]}};
    EXPECT_TRUE(agree(context.run(tame), run_reference(network, tame))) << use.operation;
  }
}

FERRULE_ON_EACH_DEVICE(Indices);

}  // namespace
}  // namespace ferrule::testing
