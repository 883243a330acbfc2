// A convolution of an image whose pixels have been repeated multiplies each pixel by several taps. With those taps
// added up beforehand it is a transposed convolution of the small image: for 3x3 after a doubling, 4/9 of the work.
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"
#include "graph/open_graph.hpp"
#include "graph/patch.hpp"
#include "ops/resize.hpp"

namespace ferrule::cuda {
namespace {

/// Whether `resize` only repeats each pixel `factors` times along y and x.
bool repeats_pixels(const Resize& resize, const Tensor& target, const Shape& input, const Integers& factors) {
  const std::vector<Resize::Taps> taps = resize.taps(input, target, {});
  if (!taps[0].sources.empty() || !taps[1].sources.empty()) return false;
  for (int axis = 0; axis < 2; ++axis) {
    const std::vector<std::int32_t>& sources = taps[2 + axis].sources;
    if (sources.empty() && factors[axis] == 1) continue;
    if (std::ssize(sources) != input[2 + axis] * factors[axis]) return false;
    for (std::int64_t i = 0; i < std::ssize(sources); ++i) {
      if (sources[i] != i / factors[axis]) return false;
    }
  }
  return true;
}

/// [filter, channel, y, x] as `type`, [channel, filter, y, x]. Each tap is mirrored, and spread over `factors`.
Tensor spread_taps(const Tensor& weights, const TensorType& type, const Integers& factors) {
  const Tensor floats = weights.as(DType::f32);
  const Tensor sums(DType::f32, type.shape);
  const Shape& shape = weights.shape();
  const std::int64_t width = type.shape[3];
  const auto* source = static_cast<const float*>(floats.data());
  for (std::int64_t pair = 0; pair < shape[0] * shape[1]; ++pair) {
    float* window =
        static_cast<float*>(sums.data()) + (pair % shape[1] * shape[0] + pair / shape[1]) * type.shape[2] * width;
    for (std::int64_t y = shape[2] - 1; y >= 0; --y) {
      for (std::int64_t x = shape[3] - 1; x >= 0; --x, ++source) {
        for (std::int64_t down = y; down < y + factors[0]; ++down) {
          for (std::int64_t right = x; right < x + factors[1]; ++right) window[down * width + right] += *source;
        }
      }
    }
  }
  return sums.as(type.dtype);
}

}  // namespace

bool absorb_upsampling(Graph& graph, NodeId id) {
  std::optional<ConvNode> found = conv_at(graph, &graph[id]);
  const Node* before = found && !found->is_quantised() ? graph.producer(found->data()) : nullptr;
  const auto* resize = before != nullptr ? before->op.as<Resize>() : nullptr;
  if (resize == nullptr || resize->mode != Resize::Mode::nearest || resize->coordinates == Resize::Coordinates::crop ||
      graph.use_count(found->data()) != 1 || before->keep_fp32 || !graph.constant(before->input(1)))
    return false;
  // The weights grow, and with fewer pixels than this it is they that take the time.
  constexpr std::int64_t fewest_pixels = 128;
  const Shape& small = graph.shape(before->input(0));
  if (small[1] <= 4 || small.count() < fewest_pixels * small[1]) return false;

  const Constant weights = graph.constant(found->parts.inputs[1]);
  TensorType type{weights.type().dtype, {found->weights[1], found->weights[0]}};
  Window window;
  for (const WindowAxis& axis : found->axes) {
    const std::int64_t factor = axis.input / small[type.shape.rank()];
    if (factor < 1 || factor > 4 || axis.stride != 1 || axis.dilation != 1 || axis.kernel < 3 ||
        std::max(axis.pad_begin, axis.pad_end) >= axis.kernel)
      return false;
    type.shape.push_back(axis.kernel + factor - 1);
    window.strides.push_back(factor);
    window.pads_begin.push_back(axis.kernel - 1 - axis.pad_begin);
    window.pads_end.push_back(axis.kernel - 1 - axis.pad_end);
  }
  const Integers& factors = window.strides;
  const auto repeats = [op = *resize, target = graph.constant(before->input(1)).tensor(), factors](const Shape& shape) {
    return repeats_pixels(op, target, shape, factors);
  };
  if (!guard(graph, before->input(0), repeats)) return false;
  Patch patch(graph, id);
  patch.absorb(*before);
  found->parts.head = ConvTranspose{window};
  found->parts.inputs[0] = before->input(0);
  found->parts.inputs[1] = patch.constant(derived(type, join("spread ", weights.type()), {weights},
                                                  [=] { return spread_taps(weights.tensor(), type, factors); }));
  return patch.commit({patch.add(found->parts.op(), found->parts.operands())});
}

}  // namespace ferrule::cuda
