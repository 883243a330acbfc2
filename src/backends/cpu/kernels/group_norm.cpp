#include "backends/cpu/kernels/group_norm.hpp"

#include <cmath>

#include "backends/cpu/kernels/walk.hpp"
#include "graph/define_op.hpp"
#include "graph/open_graph.hpp"
#include "graph/patch.hpp"
#include "ops/convolution.hpp"
#include "ops/normalise.hpp"
#include "ops/reshape.hpp"
#include "plan/fusion.hpp"

namespace ferrule {

/// Normalises [N, C, ...] over each of `groups` runs of channels.
struct GroupNorm {
  static constexpr std::string_view name = "GroupNorm";
  std::int64_t groups = 1;
  double epsilon = 1e-5;

  void fields(Fields& field) {
    field("groups", groups);
    field("epsilon", epsilon);
  }
  Types infer(const Facts& in) const { return {{in.dtype(0), in.shape(0)}}; }
  void evaluate(const Arguments& in, Results out) const {
    const Shape& shape = in[0].shape();
    if (shape.count() == 0) return;
    const Tensor grouped = in[0].reshaped({shape[0], groups, shape.count() / shape[0] / groups});
    out[0] = Op(LayerNorm{2, epsilon}).evaluate(std::array{grouped})[0].reshaped(shape);
  }
};

FERRULE_DEFINE_PLAN_OP(GroupNorm)

namespace cpu {
namespace {

/// Each block of pixels gives its channels' means and squared deviations while it is in cache. They are joined in FP64.
class GroupNormKernel final : public CpuKernel {
 public:
  GroupNormKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        op_(*step.op.as<GroupNorm>()),
        images_(step.inputs[0].shape()[0]),
        channels_(step.inputs[0].shape()[1]),
        from_pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        to_pitch_(pitch_of(step.outputs[0].layout, Form::pixels)),
        blocks_(Pieces::of(step.inputs[0].shape().count() / images_ / channels_,
                           std::clamp<Index>(4096 / channels_, 32, 128))) {}

  std::int64_t scratch_bytes() const override { return (blocks_.count + 1) * 2 * channels_ * 4; }

  void run(const Call& call) const override {
    float* const shifts = call.scratch + blocks_.count * 2 * channels_;
    for (Index image = 0; image < images_; ++image) {
      const auto each_block = [&](const auto& body) {
        call.pool->split(blocks_.count, 2 * blocks_.size * channels_, [&](Index block, Index last, int /*thread*/) {
          for (; block < last; ++block)
            body(block, image * blocks_.total + blocks_.begin(block), blocks_.length(block));
        });
      };
      each_block([&](Index block, Index pixel, Index rows) {
        measure({call.input(0) + pixel * from_pitch_, from_pitch_}, rows, call.scratch + block * 2 * channels_);
      });
      call.pool->split(op_.groups, 4 * blocks_.count * channels_ / op_.groups,
                       [&](Index group, Index last, int /*thread*/) {
                         for (; group < last; ++group) join_group(call.scratch, group, shifts);
                       });
      each_block([&](Index /*block*/, Index pixel, Index rows) {
        const float one = 1;
        const float nothing = -0.0F;
        const Grid<float> to{call.output() + pixel * to_pitch_, to_pitch_};
        simd_->scale_rows(
            {rows, channels_, {call.input(0) + pixel * from_pitch_, from_pitch_}, {&one, 0, 0}, {shifts}, to});
        simd_->scale_rows({rows, channels_, {to.data, to.row}, {shifts + channels_}, {&nothing, 0, 0}, to});
      });
    }
  }

 private:
  void measure(Grid<const float> pixels, Index rows, float* means) const {
    simd_->sum_columns(pixels, rows, channels_, nullptr, means);
    const float share = 1 / static_cast<float>(rows);
    const float nothing = 0;
    simd_->scale_rows({1, channels_, {means}, {&share, 0, 0}, {&nothing, 0, 0}, {means}});
    simd_->sum_columns(pixels, rows, channels_, means, means + channels_);
  }

  /// Writes each channel's shift, and after them each one's factor.
  void join_group(const float* moments, Index group, float* shifts) const {
    const Index width = channels_ / op_.groups;
    const double origin = moments[group * width];
    double sum = 0;
    double squares = 0;
    for (Index block = 0; block < blocks_.count; ++block) {
      const float* means = moments + block * 2 * channels_ + group * width;
      const auto rows = static_cast<double>(blocks_.length(block));
      for (Index i = 0; i < width; ++i) {
        const double distance = means[i] - origin;
        sum += rows * distance;
        squares += rows * distance * distance + means[channels_ + i];
      }
    }
    const auto count = static_cast<double>(blocks_.total * width);
    const double variance = std::max((squares - sum * sum / count) / count, 0.0);
    std::fill_n(shifts + group * width, width, static_cast<float>(-origin - sum / count));
    std::fill_n(shifts + channels_ + group * width, width, static_cast<float>(1 / std::sqrt(variance + op_.epsilon)));
  }

  const Routines* simd_;
  GroupNorm op_;
  Index images_;
  Index channels_;
  Index from_pitch_;
  Index to_pitch_;
  Pieces blocks_;
};

std::optional<Needs> needs(const Step& step) {
  if (!computes_floats(step)) return std::nullopt;
  return Needs{.inputs = {floats_in(Form::pixels)}, .outputs = {floats_in(Form::pixels)}};
}

/// Whether a convolution made it, with at most some steps between that keep their input's order of axes.
bool is_channels_last(const Graph& graph, ValueId value, int depth = 0) {
  const Node* node = graph.producer(value);
  if (node == nullptr || node->inputs.empty() || graph.shape(value).rank() < 3) return false;
  const Op head = parts_of(*node).head;
  if (head.is<Conv>() || head.is<ConvTranspose>() || head.is<GroupNorm>() || head.name() == "Pool") return true;
  if (depth > 3 || !(head.is<Pointwise>() || head.name() == "Concat" || head.name() == "Resize")) return false;
  return std::ranges::any_of(node->inputs, [&](ValueId input) {
    return input != ValueId::none && graph.shape(input).rank() == graph.shape(value).rank() &&
           is_channels_last(graph, input, depth + 1);
  });
}

ValueId before_reshapes(const Graph& graph, ValueId value) {
  for (const Node* node = graph.producer(value); node != nullptr && only_reshapes(node->op);
       node = graph.producer(value)) {
    value = node->input(0);
  }
  return value;
}

}  // namespace

bool join_group_norm(Graph& graph, NodeId id, const Device& device) {
  const ValueId result = graph[id].outputs.size() == 1 ? graph[id].output() : ValueId::none;
  const Node* node = result != ValueId::none ? graph.producer(before_reshapes(graph, result)) : nullptr;
  const auto* norm = node != nullptr ? node->op.as<LayerNorm>() : nullptr;
  if (norm == nullptr || !norm->centre || node->input(1) != ValueId::none || node->input(2) != ValueId::none)
    return false;
  const ValueId image = before_reshapes(graph, node->input(0));
  const Shape shape = graph.shape(image);
  const Shape grouped = graph.shape(node->input(0));
  const int axis = normalise_axis(norm->axis, grouped.rank());
  if (shape != graph.shape(result) || shape.count() == 0 || axis < 1 || axis > 2 || grouped[0] != shape[0] ||
      graph.dtype(image) == DType::f64 || !is_channels_last(graph, image)) {
    return false;
  }
  const Index groups = axis == 1 ? 1 : grouped[1];
  const Index channels = shape[1];
  if (channels % groups != 0 || channels < device.simd->lanes ||
      !guard(
          graph, image, [=](const Shape& any) { return any[1] == channels; }) ||
      !guard(graph, node->input(0), [=](const Shape& any) { return axis == 1 || any[1] == groups; })) {
    return false;
  }
  Patch patch(graph, id);
  if (node != &graph[id]) patch.absorb(*node);
  return patch.commit({patch.add(GroupNorm{groups, norm->epsilon}, {image})});
}

const Family group_norm_family{GroupNorm::name, needs, sole_candidate<GroupNormKernel>};

}  // namespace cpu
}  // namespace ferrule
