#include "ops/normalise.hpp"

#include <numeric>

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/walk.hpp"

namespace ferrule::cpu {
namespace {

/// The lines along a Softmax's axis.
struct SoftmaxLines {
  explicit SoftmaxLines(const Step& step) {
    const Layout& input = step.inputs[0].layout;
    const Layout& output = step.outputs[0].layout;
    const int axis = normalise_axis(step.op.as<Softmax>()->axis, input.shape.rank());
    count = input.shape[axis];
    inputs = Walk(input, axes_except(axis));
    outputs = Walk(output, axes_except(axis));
    input_step = stride_along(input, axis);
    output_step = stride_along(output, axis);
  }

  bool are_contiguous() const { return input_step == 1 && output_step == 1; }

  /// The elements in each.
  Index count = 0;
  Walk inputs;
  Walk outputs;
  Index input_step = 1;
  Index output_step = 1;
};

/// It takes any layouts: a line whose elements lie apart goes through scratch memory.
class SoftmaxKernel final : public CpuKernel, SoftmaxLines {
 public:
  SoftmaxKernel(const Step& step, const Device& device)
      : SoftmaxLines(step),
        simd_(device.simd),
        threads_(device.threads),
        logarithm_(step.op.as<Softmax>()->logarithm) {}

  std::int64_t scratch_bytes() const override { return are_contiguous() ? 0 : threads_ * thread_share(count) * 4; }

  void run(const Call& call) const override {
    call.pool->split(inputs.count(), 4 * count + 64, [&](Index first, Index last, int thread) {
      float* spare = call.scratch == nullptr ? nullptr : call.own_scratch(thread);
      for (Index line = first, lines = 1; line < last; line += lines) {
        if (are_contiguous()) lines = std::min({last - line, inputs.run_from(line), outputs.run_from(line)});
        const float* from = call.input(0) + inputs.offset(line);
        float* to = call.output() + outputs.offset(line);
        if (input_step != 1) simd_->copy({from, 0, input_step}, {spare}, 1, count);
        simd_->softmax({input_step == 1 ? from : spare, inputs.step()}, {output_step == 1 ? to : spare, outputs.step()},
                       lines, {.count = count, .logarithm = logarithm_});
        if (output_step != 1) simd_->copy({spare}, {to, 0, output_step}, 1, count);
      }
    });
  }

 private:
  const Routines* simd_;
  int threads_;
  bool logarithm_;
};

/// For lines that are short, or whose elements lie apart. Each lane takes a line, in a transposed block.
class CrosswiseSoftmaxKernel final : public CpuKernel, SoftmaxLines {
 public:
  CrosswiseSoftmaxKernel(const Step& step, const Device& device)
      : SoftmaxLines(step),
        simd_(device.simd),
        threads_(device.threads),
        width_(round_up(divide_up(2048, count), line_floats)) {
    for (Index i = 0; i < count; ++i) rows_.push_back(i * width_);
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    call.pool->split(inputs.count(), 4 * count, [&](Index first, Index last, int thread) {
      float* block = call.own_scratch(thread);
      for (Index lines = 0; first < last; first += lines) {
        lines = std::min({width_, last - first, inputs.run_from(first), outputs.run_from(first)});
        simd_->copy({call.input(0) + inputs.offset(first), input_step, inputs.step()}, {block, width_}, count, lines);
        const Index padded = round_up(lines, simd_->lanes);
        for (const Index row : rows_) std::fill(block + row + lines, block + row + padded, 0.0F);
        normalise_columns(block, padded);
        simd_->copy({block, width_}, {call.output() + outputs.offset(first), output_step, outputs.step()}, count,
                    lines);
      }
    });
  }

 private:
  Index thread_floats() const { return thread_share((count + 1) * width_); }

  void normalise_columns(float* block, Index width) const {
    float* folded = block + count * width_;
    const auto apply = [&](Function function) {
      const Map map = simd_->map_for(function, DType::f32);
      for (const Index row : rows_) map({{block + row, folded}, block + row, width});
    };
    simd_->combine({.fold = Fold::max, .from = block, .offsets = rows_, .to = folded, .width = width});
    apply(Function::sub);
    apply(Function::exp);
    simd_->combine({.from = block, .offsets = rows_, .to = folded, .width = width});
    apply(Function::div);
  }

  const Routines* simd_;
  int threads_;
  /// The lines in a block, and where each of its rows starts.
  Index width_;
  Integers rows_;
};

std::vector<Candidate> softmax_candidates(const Step& step, const Device& device) {
  const SoftmaxLines lines(step);
  const bool is_crosswise = !step.op.as<Softmax>()->logarithm && lines.count < (lines.are_contiguous() ? 16 : 512) &&
                            std::min(lines.inputs.run_from(0), lines.outputs.run_from(0)) >= device.simd->lanes;
  return (is_crosswise ? sole_candidate<CrosswiseSoftmaxKernel> : sole_candidate<SoftmaxKernel>)(step, device);
}

std::optional<Needs> softmax_needs(const Step& step) {
  if (!computes_floats(step)) return std::nullopt;
  return Needs{.inputs = {floats_in(Form::strided)}, .outputs = {floats_in(Form::strided)}};
}

int first_normalised_axis(const Step& step) {
  return normalise_axis(step.op.as<LayerNorm>()->axis, step.inputs[0].shape().rank());
}

/// The walk of a dense scale or bias along one line.
Walk along_line(const Step& step, std::size_t input) {
  if (!step.has_input(input)) return {};
  return {broadcast(dense_layout({DType::f32, step.inputs[input].shape()}), step.inputs[0].shape()),
          ~axes_before(first_normalised_axis(step))};
}

class LayerNormKernel final : public CpuKernel {
 public:
  LayerNormKernel(const Step& step, const Device& device) : simd_(device.simd) {
    const Shape& shape = step.inputs[0].shape();
    const unsigned outer = axes_before(first_normalised_axis(step));
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (step.has_input(i)) inputs_[i] = Walk(broadcast(step.inputs[i].layout, shape), outer);
    }
    outputs_ = Walk(step.outputs[0].layout, outer);
    const LayerNorm& op = *step.op.as<LayerNorm>();
    line_ = {.count = shape.count() / outputs_.count(),
             .epsilon = static_cast<float>(op.epsilon),
             .centre = op.centre,
             .scale = {nullptr, inputs_[1].step(), along_line(step, 1).step()},
             .bias = {nullptr, inputs_[2].step(), along_line(step, 2).step()}};
  }

  void run(const Call& call) const override {
    call.pool->split(outputs_.count(), 2 * line_.count, [&](Index first, Index last, int /*thread*/) {
      Normalise job = line_;
      for (Index line = first, lines = 0; line < last; line += lines) {
        lines = std::min(last - line, outputs_.run_from(line));
        const auto input = [&](std::size_t i) -> const float* {
          if (call.input(i) == nullptr) return nullptr;
          lines = std::min(lines, inputs_[i].run_from(line));
          return call.input(i) + inputs_[i].offset(line);
        };
        job.scale.data = input(1);
        job.bias.data = input(2);
        const Grid<const float> from{input(0), inputs_[0].step()};
        simd_->normalise(from, {call.output() + outputs_.offset(line), outputs_.step()}, lines, job);
      }
    });
  }

 private:
  const Routines* simd_;
  std::array<Walk, 3> inputs_;
  Walk outputs_;
  Normalise line_;
};

std::optional<Needs> layer_norm_needs(const Step& step) {
  if (!computes_floats(step) || !along_line(step, 1).is_even() || !along_line(step, 2).is_even()) return std::nullopt;
  const bool is_last = first_normalised_axis(step) == step.inputs[0].shape().rank() - 1;
  const Need dense = floats_in(Form::dense);
  return Needs{.inputs = {is_last ? floats_in(Form::lines) : dense, dense, dense},
               .outputs = {is_last ? matrix_output(step, Form::lines) : dense}};
}

class LocalResponseKernel final : public CpuKernel {
 public:
  LocalResponseKernel(const Step& step, const Device& device)
      : simd_(device.simd),
        threads_(device.threads),
        op_(*step.op.as<LocalResponseNorm>()),
        channels_(step.inputs[0].shape()[1]),
        padded_(round_up(channels_, line_floats)),
        inputs_(step.inputs[0].layout, axes_except(1)),
        outputs_(step.outputs[0].layout, axes_except(1)),
        before_(std::min((op_.size - 1) / 2, channels_)),
        window_(before_ + 1 + std::min(op_.size / 2, channels_)),
        biases_(padded_, static_cast<float>(op_.bias)) {
    std::iota(window_.begin(), window_.end(), 0);
  }

  std::int64_t scratch_bytes() const override { return threads_ * thread_floats() * 4; }

  void run(const Call& call) const override {
    const Map multiply = simd_->map_for(Function::mul, DType::f32);
    const auto alpha = static_cast<float>(op_.alpha / static_cast<double>(op_.size));
    call.pool->split(inputs_.count(), 4 * channels_, [&](Index first, Index last, int thread) {
      float* values = call.own_scratch(thread);
      float* sums = values + padded_;
      float* squares = sums + padded_;
      std::fill_n(values, thread_floats(), 0.0F);
      for (Index pixel = first; pixel < last; ++pixel) {
        std::copy_n(call.input(0) + inputs_.offset(pixel), channels_, values);
        multiply({{values, values}, squares + before_, padded_});
        simd_->combine({.from = squares, .offsets = window_, .to = sums, .width = padded_});
        simd_->damp({{values, sums, biases_.data()}, sums, padded_, alpha, static_cast<float>(op_.beta)});
        std::copy_n(sums, channels_, call.output() + outputs_.offset(pixel));
      }
    });
  }

 private:
  Index thread_floats() const { return thread_share(3 * padded_ + std::ssize(window_)); }

  const Routines* simd_;
  int threads_;
  LocalResponseNorm op_;
  Index channels_;
  Index padded_;
  Walk inputs_;
  Walk outputs_;
  Index before_;
  Integers window_;
  std::vector<float> biases_;
};

std::optional<Needs> local_response_needs(const Step& step) {
  const LocalResponseNorm& op = *step.op.as<LocalResponseNorm>();
  if (!computes_floats(step) || !(op.bias > 0 && op.alpha >= 0)) return std::nullopt;
  return Needs{.inputs = {floats_in(Form::pixels)}, .outputs = {floats_in(Form::pixels)}};
}

}  // namespace

const Family softmax_family{Softmax::name, softmax_needs, softmax_candidates};
const Family layer_norm_family{LayerNorm::name, layer_norm_needs, sole_candidate<LayerNormKernel>};
const Family local_response_family{LocalResponseNorm::name, local_response_needs, sole_candidate<LocalResponseKernel>};

}  // namespace ferrule::cpu
