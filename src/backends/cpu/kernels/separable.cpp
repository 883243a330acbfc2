#include "backends/cpu/kernels/separable.hpp"

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/epilogue.hpp"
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
  Step stage{.op = conv, .inputs = {{}, whole.inputs[weights], bias}, .epilogue = program};
  const Shape row{1, whole.inputs[weights].shape()[0], 1, width};
  stage.outputs.push_back({.layout = fresh_layout({DType::f32, row}, Form::pixels, line_floats)});
  return stage;
}

/// An inner stage, which writes one row of scratch memory at a time.
struct Stage {
  std::size_t weights_input;
  Epilogue epilogue;
  PackedWeights weights;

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
  SeparableKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        axes_(step.op.as<Separable>()->depthwise.axes(step.inputs[0].shape(), step.inputs[depthwise_input].shape())),
        channels_(step.inputs[0].shape()[1]),
        pitch_(pitch_of(step.inputs[0].layout, Form::pixels)),
        depthwise_(depthwise_stage(step, device, axes_[1].output)),
        epilogue_(step, Form::pixels, project_input + 1, *simd_),
        project_(matrix_of(stage_of(step, {}, project_input, {}, 1), device)) {
    if (!step.has_input(expand_input)) return;
    const Step stage = stage_of(step, {}, expand_input, step.op.as<Separable>()->after_expand, axes_[1].input);
    expand_.emplace(Stage{expand_input, {stage, Form::pixels, bias_input, *simd_}, matrix_of(stage, device)});
    ring_row_ = axes_[1].input * expand_->epilogue.pitch() | line_floats;
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    const Index lines = epilogue_.rows() / axes_[1].output;
    // More bands balance the threads better, but each expands the rows at its edges again.
    const Index rounds = std::clamp<Index>(lines / threads_ / (expand_ ? 24 : 4), 1, threads_ == 1 ? 1 : 4);
    const Index bands = std::min(lines, rounds * threads_);
    call.pool->run(bands, [&](Index band, int thread) {
      run_band(call, lines * band / bands, lines * (band + 1) / bands, call.scratch + thread * thread_floats());
    });
  }

 private:
  static PackedWeights matrix_of(const Step& stage, const Device& device) {
    return {stage, device, {filters_of(stage)}};
  }

  static Stage depthwise_stage(const Step& step, const Device& device, Index width) {
    const Separable& op = *step.op.as<Separable>();
    const Step stage = stage_of(step, op.depthwise, depthwise_input, op.after_depthwise, width);
    return {depthwise_input, {stage, Form::pixels, bias_input, *device.simd}, depthwise_weights(stage, device)};
  }

  /// A ring of as many expanded rows as the filter is tall, and one filtered row.
  Index thread_floats() const {
    return thread_share(axes_[0].kernel * ring_row_ + axes_[1].output * depthwise_.epilogue.pitch());
  }

  void multiply(Grid<const float> from, Index rows, Index depth, const PackedWeights& weights, float* to,
                const Epilogue& epilogue, const Finish& finish) const {
    simd_->multiply({.rows = rows,
                     .columns = epilogue.columns(),
                     .depth = depth,
                     .a = from.data,
                     .a_pitch = from.row,
                     .b = weights.data(),
                     .panel_stride = depth * simd_->panel,
                     .c = to,
                     .c_pitch = epilogue.pitch(),
                     .finish = &finish});
  }

  void expand_row(const Call& call, const float* image, Index y, float* ring) const {
    if (!expand_) return;
    float* row = ring + y % axes_[0].kernel * ring_row_;
    const Index width = axes_[1].input;
    expand_->run(call, row, [&](const Finish& finish) {
      multiply({image + y * width * pitch_, pitch_}, width, channels_, expand_->weights, row, expand_->epilogue,
               finish);
    });
  }

  void run_band(const Call& call, Index first, Index last, float* ring) const {
    const WindowAxis& down = axes_[0];
    const WindowAxis& across = axes_[1];
    const Index wide = depthwise_.epilogue.columns();
    const Index wide_pitch = depthwise_.epilogue.pitch();
    float* filtered = ring + down.kernel * ring_row_;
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
      multiply({filtered, wide_pitch}, across.output, wide, project_, call.output() + pixel * epilogue_.pitch(),
               epilogue_, finish.at(pixel, 0));
      epilogue_.complete(call, pixel, across.output, 0, epilogue_.columns());
    }
  }

  const Routines* simd_;
  int threads_;
  std::vector<WindowAxis> axes_;
  // Of the input.
  Index channels_;
  Index pitch_;
  std::optional<Stage> expand_;
  Stage depthwise_;
  Epilogue epilogue_;
  PackedWeights project_;
  Index ring_row_ = 0;
};

std::optional<Needs> needs(const Step& step) {
  const Need weights{Form::packed};
  const Need bias = floats_in(Form::dense);
  return with_extras({.inputs = {floats_in(Form::pixels), weights, bias, weights, bias, weights, bias},
                      .outputs = {floats_in(Form::pixels)}},
                     step);
}

}  // namespace

const Family separable_family{Separable::name, needs, sole_candidate<SeparableKernel>};

}  // namespace cpu
}  // namespace ferrule
