#include <cmath>

#include "backends/cpu/kernels/narrow/kernels.hpp"
#include "graph/open_graph.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/quantise.hpp"

namespace ferrule::cpu {
namespace {

/// So many products of codes fit 32 bits, and half as many if the weights have zero points.
constexpr Index most_depth = Index{1} << 16;
constexpr Index most_phases = 4096;
/// Shorter blocks would be mostly padding and scales.
constexpr Index least_block = 16;

bool suits_product(const Graph& graph, const Node& node, const Op& product) {
  const Shape& weights = graph.shape(node.input(1));
  if (!is_integer_code(graph.dtype(node.input(0))) || !is_integer_code(graph.dtype(node.input(1)))) return false;
  const bool is_constant = static_cast<bool>(graph.constant(node.input(1)));
  const bool has_zeros =
      node.input(QuantisedProduct::weight_zeros) != ValueId::none || graph.dtype(node.input(1)) == DType::u8;
  const Index limit = has_zeros ? most_depth / 2 : most_depth;
  if (product.is<MatMul>()) {
    const auto fits = [limit](const Shape& shape) { return shape[-2] > 0 && shape[-2] <= limit; };
    if (!is_constant) return guard(graph, node.input(1), fits);
    return fits(weights) && weights.count() == weights[-2] * weights[-1];
  }
  if (!is_constant || weights.count() == 0 || graph.dtype(node.input(1)) != DType::i8) return false;
  const auto* transposed = product.as<ConvTranspose>();
  if (transposed == nullptr) return weights.count() / weights[0] <= limit;
  double phases = 1;
  for (const Index stride : transposed->window.strides) phases *= static_cast<double>(stride);
  // The float kernel is the better for one that is depthwise.
  return phases <= most_phases && weights[1] > 1 && weights.count() / weights[1] <= limit;
}

std::optional<Needs> product_needs(const Step& step) {
  const Op& product = step.op.as<QuantisedProduct>()->product;
  const Need input{.form = product.is<MatMul>() ? Form::lines : Form::pixels, .dtype = step.inputs[0].layout.dtype};
  const Need weights = step.inputs[1].constant ? Need{Form::packed} : Need{.dtype = step.inputs[1].layout.dtype};
  const Need floats = floats_in(Form::dense);
  return with_narrow_epilogue({input, weights, floats, floats, {Form::packed}, floats, {}}, step, output_form(product));
}

std::vector<Candidate> product_candidates(const Step& step, const Device& device) {
  const auto handle = std::make_shared<const Step>(step);
  std::vector<Candidate> candidates;
  add_integer_depthwise_candidate(handle, device, candidates);
  if (!candidates.empty()) return candidates;
  candidates.push_back(integer_gemm_candidate(handle, device));
  add_integer_winograd_candidates(handle, device, candidates);
  return candidates;
}

class DynamicQuantizeKernel final : public CpuKernel {
 public:
  DynamicQuantizeKernel(const Step& step, const Device& device)
      : simd_(device.simd), pieces_(Pieces::of(step.inputs[0].shape().count(), 4096, line_bytes)) {}

  std::int64_t scratch_bytes() const override { return 2 * pieces_.count * 4; }

  void run(const Call& call) const override {
    float* lows = call.scratch;
    float* highs = lows + pieces_.count;
    call.pool->split(pieces_.count, pieces_.size / 2, [&](Index first, Index last, int /*thread*/) {
      for (Index piece = first; piece < last; ++piece) {
        const float* from = call.input(0) + pieces_.begin(piece);
        lows[piece] = simd_->fold_line(Fold::min, from, pieces_.length(piece));
        highs[piece] = simd_->fold_line(Fold::max, from, pieces_.length(piece));
      }
    });
    // These keep a NaN.
    const float low = std::min(simd_->fold_line(Fold::min, lows, pieces_.count), 0.0F);
    const float high = std::max(simd_->fold_line(Fold::max, highs, pieces_.count), 0.0F);
    const float scale = high == low ? 1 : (high - low) / 255;
    const float quotient = -low / scale;
    const int zero = quotient > 0 ? static_cast<int>(std::nearbyint(std::min(quotient, 255.0F))) : 0;
    *static_cast<float*>(call.writes[1]) = scale;
    *static_cast<Byte*>(call.writes[2]) = static_cast<Byte>(zero);
    const std::array steps = {ChainStep{ChainStep::Kind::divide, scale}};
    call.pool->split(pieces_.count, pieces_.size, [&](Index first, Index last, int /*thread*/) {
      const Index start = pieces_.begin(first);
      simd_->narrow->chain({.first = {static_cast<char*>(call.reads[0]) + start * 4, 0, DType::f32},
                            .steps = steps,
                            .target = {static_cast<char*>(call.writes[0]) + start, 0, DType::u8},
                            .target_zero = zero,
                            .rows = 1,
                            .columns = std::min(pieces_.begin(last), pieces_.total) - start});
    });
  }

 private:
  const Routines* simd_;
  Pieces pieces_;
};

std::optional<Needs> dynamic_needs(const Step& step) {
  if (step.inputs[0].shape().count() == 0) return std::nullopt;
  return Needs{.inputs = {floats_in(Form::dense)}, .outputs = {{Form::dense}, floats_in(Form::dense), {Form::dense}}};
}

}  // namespace

bool has_quantised_kernel(const Graph& graph, const Node& node) {
  if (const auto* product = node.op.as<QuantisedProduct>()) return suits_product(graph, node, product->product);
  if (const auto* product = node.op.as<WeightOnlyMatMul>()) {
    const TensorType& codes = graph.type(node.input(WeightOnlyMatMul::codes));
    return is_integer(codes.dtype) && codes.shape.count() > 0 && product->block >= least_block &&
           graph.dtype(node.input(0)) != DType::f64;
  }
  return node.op.is<DynamicQuantize>() || node.op.is<Pad>() || is_integer_code(graph.dtype(node.input(0)));
}

const Family quantised_product_family{QuantisedProduct::name, product_needs, product_candidates, true};
const Family dynamic_quantize_family{DynamicQuantize::name, dynamic_needs, sole_candidate<DynamicQuantizeKernel>};

}  // namespace ferrule::cpu
