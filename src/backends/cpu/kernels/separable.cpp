#include "backends/cpu/kernels/separable.hpp"

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
#include "backends/cpu/kernels/narrow/bf16.hpp"
#include "graph/define_op.hpp"

namespace ferrule {
namespace {

/// The index of each stage's weights. Its bias is next.
constexpr std::size_t expand_input = 1;
constexpr std::size_t depthwise_input = 3;
constexpr std::size_t project_input = 5;

}  // namespace

void Separable::fields(Fields& field) {
  depthwise.fields(field);
  std::string programs = join(after_expand.describe(), " ", after_depthwise.describe());
  field("programs", programs);
}

Types Separable::infer(const Facts& in) const {
  const std::vector<WindowAxis> axes = depthwise.axes(in.shape(0), in.shape(depthwise_input));
  return {{in.dtype(project_input), {in.shape(0)[0], in.shape(project_input)[0], axes[0].output, axes[1].output}}};
}

void Separable::evaluate(const Arguments& in, Results out) const {
  const auto stage = [&](const Conv& conv, const Tensor& data, std::size_t weights, const Program& program) {
    return program.evaluate(Op(conv).evaluate(std::array{data, in[weights], in[weights + 1]}));
  };
  const Tensor wide = in[expand_input] ? stage({}, in[0], expand_input, after_expand) : in[0];
  out[0] = stage({}, stage(depthwise, wide, depthwise_input, after_depthwise), project_input, {});
}

FERRULE_DEFINE_PLAN_OP(Separable)

namespace cpu {
namespace {

/// One of the three as a step of its own, which shares its packed weights with the same Conv run alone.
Step stage_of(const Step& whole, const Conv& conv, std::size_t weights, const Program& program, Index width) {
  const Operand bias = whole.has_input(weights + 1) ? whole.inputs[weights + 1] : Operand{};
  const auto row = [&](int axis) {
    const Shape shape{1, whole.inputs[weights].shape()[axis], 1, width};
    return Operand{.layout = fresh_layout({DType::f32, shape}, Form::pixels, line_floats)};
  };
  return {.op = conv, .inputs = {row(1), whole.inputs[weights], bias}, .epilogue = program, .outputs = {row(0)}};
}

/// A 1x1 convolution of a row of pixels, in floats or in BF16.
class RowProduct {
 public:
  RowProduct(const Step& stage, const Device& device, bool rounds)
      : simd_(device.simd), depth_(stage.inputs[0].shape()[1]), pixels_(stage.inputs[0].shape()[3]) {
    if (rounds) {
      halves_.emplace(stage.inputs[1], gemms_of(stage, *simd_, false), device);
    } else {
      floats_.emplace(stage, device, std::vector{filters_of(stage)});
    }
  }

  Index scratch_floats() const { return halves_ ? pixels_ * bf16_pitch(depth_) : 0; }

  void run(Grid<const float> from, float* to, const Epilogue& epilogue, const Finish& finish, float* scratch) const {
    const Index words = halves_ ? divide_up(depth_, 2) : depth_;
    const Product product{
        .rows = pixels_,
        .columns = epilogue.columns(),
        .depth = words,
        .a = halves_ ? scratch : from.data,
        .a_pitch = halves_ ? bf16_pitch(depth_) : from.row,
        .b = halves_ ? reinterpret_cast<const float*>(halves_->constant()) : floats_->data(),
        .panel_stride = halves_ ? halves_->matrix(halves_->constant(), 0, 0, 0).panel_words : depth_ * simd_->panel,
        .c = to,
        .c_pitch = epilogue.pitch(),
        .finish = &finish};
    if (!halves_) return simd_->multiply(product);
    simd_->narrow->round_rows({reinterpret_cast<const Byte*>(from.data), from.row * 4},
                              {reinterpret_cast<Byte*>(scratch), product.a_pitch * 4}, pixels_, depth_);
    simd_->narrow->multiply_bf16(product);
  }

 private:
  const Routines* simd_;
  Index depth_;
  Index pixels_;
  /// It has one of these.
  std::optional<PackedWeights> floats_;
  std::optional<Panels> halves_;
};

/// An inner stage, which writes one row of scratch memory at a time.
template <class Weights>
struct Stage {
  std::size_t weights_input;
  Epilogue epilogue;
  Weights weights;

  /// Calls `compute(finish)` to fill `row`.
  template <class Compute>
  void run(const Call& whole, float* row, const Compute& compute) const {
    void* const target = row;
    const Call call{whole.reads.subspan(weights_input - 1), {&target, 1}};
    compute(epilogue.finish(call));
    epilogue.complete(call, 0, epilogue.rows(), 0, epilogue.columns());
  }
};

class SeparableKernel final : public CpuKernel {
 public:
  SeparableKernel(const Step& step, const Device& device, bool rounds)
      : simd_(device.simd),
        threads_(device.threads),
        axes_(step.op.as<Separable>()->depthwise.axes(step.inputs[0].shape(), step.inputs[depthwise_input].shape())),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        depthwise_(depthwise_stage(step, device, axes_[1].output)),
        epilogue_(step, Form::pixels, project_input + 1, *simd_),
        project_(stage_of(step, {}, project_input, {}, axes_[1].output), device, rounds) {
    if (!step.has_input(expand_input)) return;
    const Step stage = stage_of(step, {}, expand_input, step.op.as<Separable>()->after_expand, axes_[1].input);
    expand_.emplace(
        Stage<RowProduct>{expand_input, {stage, Form::pixels, bias_input, *simd_}, {stage, device, rounds}});
    ring_row_ = axes_[1].input * expand_->epilogue.pitch() | line_floats;
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    const Index lines = epilogue_.rows() / axes_[1].output;
    // More bands balance the threads better, but each expands the rows at its edges again.
    const Index rounds = std::clamp<Index>(lines / threads_ / (expand_ ? 24 : 4), 1, threads_ == 1 ? 1 : 4);
    const Index bands = std::min(lines, rounds * threads_);
    call.pool->run(bands, [&](Index band, int thread) {
      run_band(call, lines * band / bands, lines * (band + 1) / bands, call.own_scratch(thread));
    });
  }

 private:
  static Stage<PackedWeights> depthwise_stage(const Step& step, const Device& device, Index width) {
    const Separable& op = *step.op.as<Separable>();
    const Step stage = stage_of(step, op.depthwise, depthwise_input, op.after_depthwise, width);
    return {depthwise_input, {stage, Form::pixels, bias_input, *device.simd}, depthwise_weights(stage, device)};
  }

  Index ring_floats() const { return axes_[0].kernel * ring_row_; }
  Index filtered_floats() const { return axes_[1].output * depthwise_.epilogue.pitch(); }
  /// A ring of as many expanded rows as the filter is tall, one filtered row, and what the products need.
  Index thread_floats() const {
    const Index rounded = std::max(project_.scratch_floats(), expand_ ? expand_->weights.scratch_floats() : 0);
    return thread_share(ring_floats() + filtered_floats() + rounded);
  }

  void expand_row(const Call& call, const float* image, Index y, float* ring) const {
    if (!expand_) return;
    float* row = ring + y % axes_[0].kernel * ring_row_;
    const Index width = axes_[1].input;
    expand_->run(call, row, [&](const Finish& finish) {
      expand_->weights.run({image + y * width * pitch_, pitch_}, row, expand_->epilogue, finish,
                           ring + ring_floats() + filtered_floats());
    });
  }

  void run_band(const Call& call, Index first, Index last, float* ring) const {
    const WindowAxis& down = axes_[0];
    const WindowAxis& across = axes_[1];
    const Index wide = depthwise_.epilogue.columns();
    const Index wide_pitch = depthwise_.epilogue.pitch();
    float* filtered = ring + ring_floats();
    const Finish finish = epilogue_.finish(call);
    Index expanded = 0;
    for (Index line = first; line < last; ++line) {
      const Index y = line % down.output;
      const float* image = call.input(0) + line / down.output * down.input * across.input * pitch_;
      const Index top = y * down.stride - down.pad_begin;
      expanded = std::max(y == 0 ? 0 : expanded, top);
      for (; expanded < std::min(top + down.kernel, down.input); ++expanded) expand_row(call, image, expanded, ring);

      const Grid<const float> rows = expand_ ? Grid<const float>{ring, ring_row_, wide_pitch}
                                             : Grid<const float>{image, across.input * pitch_, pitch_};
      DepthwiseRow row =
          depthwise_row(down, across, y, rows, expand_ ? down.kernel : down.input, depthwise_.weights.data(), wide);
      row.to = filtered;
      row.to_pitch = wide_pitch;
      depthwise_.run(call, filtered, [&](const Finish& own) {
        row.finish = own;
        simd_->depthwise(row);
      });
      const Index pixel = line * across.output;
      project_.run({filtered, wide_pitch}, call.output() + pixel * epilogue_.pitch(), epilogue_, finish.at(pixel, 0),
                   filtered + filtered_floats());
      epilogue_.complete(call, pixel, across.output, 0, epilogue_.columns());
    }
  }

  const Routines* simd_;
  int threads_;
  std::vector<WindowAxis> axes_;
  /// Of the input.
  Index pitch_;
  std::optional<Stage<RowProduct>> expand_;
  Stage<PackedWeights> depthwise_;
  Epilogue epilogue_;
  RowProduct project_;
  Index ring_row_ = 0;
};

std::optional<Needs> needs(const Step& step) {
  const Need weights{Form::packed};
  const Need bias = floats_in(Form::dense);
  return with_extras({.inputs = {floats_in(Form::pixels), weights, bias, weights, bias, weights, bias},
                      .outputs = {floats_in(Form::pixels)}},
                     step);
}

std::vector<Candidate> candidates(const Step& step, const Device& device) {
  const bool rounds = may_round_to_bf16(step, device);
  const auto kernel = std::make_shared<const SeparableKernel>(step, device, rounds);
  return {{.name = rounds ? "bf16" : "direct", .make = [kernel] { return kernel; }}};
}

}  // namespace

const Family separable_family{Separable::name, needs, candidates};

}  // namespace cpu
}  // namespace ferrule
