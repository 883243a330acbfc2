// A convolution is one product. A transposed one is a product for each phase: the outputs that lie a whole number of
// strides apart all use the same taps, so no multiplication is spent on the zeros between the inputs.
#include "backends/cpu/kernels/blocking.hpp"
#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/epilogue.hpp"

namespace ferrule::cpu {
namespace {

std::vector<AxisPhase> forward_phases(const WindowAxis& axis) {
  AxisPhase phase{.count = axis.output, .stride = axis.stride};
  for (Index tap = 0; tap < axis.kernel; ++tap) {
    phase.reads.push_back(tap * axis.dilation - axis.pad_begin);
    phase.taps.push_back(tap);
  }
  return {phase};
}

/// They go by the output's place before the pads are cropped, so that the packing does not depend on the shape.
std::vector<AxisPhase> backward_phases(const WindowAxis& axis) {
  std::vector<AxisPhase> phases;
  for (Index residue = 0; residue < axis.stride; ++residue) {
    const Index first = ((residue - axis.pad_begin) % axis.stride + axis.stride) % axis.stride;
    AxisPhase phase{divide_up(std::max<Index>(axis.output - first, 0), axis.stride), first, axis.stride};
    for (Index tap = 0; tap < axis.kernel; ++tap) {
      if (tap * axis.dilation % axis.stride != residue) continue;
      phase.reads.push_back((first + axis.pad_begin - tap * axis.dilation) / axis.stride);
      phase.taps.push_back(tap);
    }
    phases.push_back(std::move(phase));
  }
  return phases;
}

/// Every sum of one of `outer` and `stride` times one of `inner`.
Integers crossed(const Integers& outer, const Integers& inner, Index stride) {
  Integers sums;
  for (const Index first : outer) {
    for (const Index second : inner) sums.push_back(first + second * stride);
  }
  return sums;
}

MatrixSource matrices_of(const Step& step) {
  const auto* op = step.op.as<ConvTranspose>();
  if (op == nullptr) return filters_of(step);
  const Shape& weights = step.inputs[1].shape();
  const Index taps = extent_product(weights, 2, weights.rank());
  return {.groups = op->groups,
          .columns = weights[1],
          .channels = weights[0] / op->groups,
          .group_stride = weights.count() / op->groups,
          .column_stride = taps,
          .channel_stride = weights[1] * taps};
}

/// The input with zeros wherever a tap reads outside it.
struct Padding {
  Layout layout;
  Shape before;
  bool is_needed = false;
};

Padding padding_of(const Layout& input, const Phases& phases) {
  Padding padding{input, Shape::filled(input.shape.rank(), 0)};
  Shape shape = input.shape;
  for (int axis = 2; axis < shape.rank(); ++axis) {
    for (const AxisPhase& phase : phases[axis - 2]) {
      if (phase.count == 0 || phase.reads.empty()) continue;
      padding.before[axis] = std::max(padding.before[axis], -std::ranges::min(phase.reads));
      shape[axis] = std::max(shape[axis], (phase.count - 1) * phase.stride + std::ranges::max(phase.reads) + 1);
    }
    shape[axis] += padding.before[axis];
  }
  padding.is_needed = shape != input.shape;
  if (!padding.is_needed) return padding;
  // The pixels under a tile's taps are read together, and at a pitch of whole kilobytes would evict each other.
  padding.layout = shape[1] % 256 == 0 ? fresh_layout({DType::f32, shape}, Form::pixels, shape[1] + line_floats)
                                       : layout_like({DType::f32, shape}, input);
  return padding;
}

class DirectKernel final : public CpuKernel {
 public:
  DirectKernel(const Step& step, const Device& device) : epilogue_(step, Form::pixels, bias_input, *device.simd) {
    const Phases phases = phases_of(step);
    const Padding padding = padding_of(step.inputs[0].layout, phases);
    if (padding.is_needed) {
      pad_.emplace(*device.simd, step.inputs[0].layout, padding.layout, padding.before);
      padded_floats_ = span_of(padding.layout);
    }
    std::vector<MatrixSource> sources;
    Index packed = 0;
    for (const std::vector<const AxisPhase*>& chosen : combinations_of(phases)) {
      sources.push_back(add_product(step, device, padding, chosen, packed));
      packed += sources.back().packed_floats(*device.simd);
    }
    group_stride_ = sources[0].channels * padding.layout.strides[1];
    filters_ = sources[0].columns;
    weights_ = std::make_unique<PackedWeights>(step, device, sources);
  }

  std::int64_t scratch_bytes() const override { return (weights_->scratch_floats() + padded_floats_) * 4; }
  std::span<const std::byte> weights() const override { return weights_->bytes(); }

  void run(const Call& call) const override {
    const float* weights = weights_->ready(call);
    const float* input = call.input(0);
    if (pad_) {
      const float zero = 0;
      float* padded = call.scratch + weights_->scratch_floats();
      pad_->run(input, &zero, padded, *call.pool);
      input = padded;
    }
    const Finish finish = epilogue_.finish(call);
    // The phases take turns, so that a part of the input serves them all while it is in cache.
    const Index phases = std::ssize(products_);
    call.pool->run(most_tasks_ * phases, [&](Index task, int /*thread*/) {
      const Phase& phase = products_[task % phases];
      if (task / phases < phase.blocking.tasks()) run_task(call, phase, task / phases, input, weights, finish);
    });
    if (is_scattered_) epilogue_.complete_all(call);
  }

 private:
  struct Phase {
    Blocking blocking;
    /// Where each row starts in the input, and which row of the output it is, less `first_output`.
    Walk inputs;
    Walk outputs;
    Index first_output = 0;
    /// Empty if the depth is one line.
    Integers depth_offsets;
    Index first_input = 0;
    Index packed_offset = 0;
  };

  MatrixSource add_product(const Step& step, const Device& device, const Padding& padding,
                           const std::vector<const AxisPhase*>& chosen, Index packed_offset) {
    const Layout& input = padding.layout;
    const Shape& output = step.outputs[0].shape();
    auto [source, outputs, first_output] = product_of_phase(step, chosen);
    Integers reads{0};
    Walk inputs;
    Index first_input = 0;
    inputs.append(output[0], input.strides[0]);
    for (int axis = 2; axis < output.rank(); ++axis) {
      const AxisPhase& phase = *chosen[axis - 2];
      reads = crossed(reads, phase.reads, input.strides[axis]);
      inputs.append(phase.count, phase.stride * input.strides[axis]);
      first_input += padding.before[axis] * input.strides[axis];
      is_scattered_ = is_scattered_ || phase.spacing > 1;
    }
    if (outputs.count() == 0) return source;
    const bool is_line = reads.size() == 1 && stride_along(input, 1) == 1;
    products_.push_back({Blocking(device, source.groups, outputs.count(), source.columns, source.depth()), inputs,
                         outputs, first_output,
                         is_line ? Integers{} : depth_offsets(source.channels, input.strides[1], reads),
                         first_input + (is_line ? reads[0] : 0), packed_offset});
    most_tasks_ = std::max(most_tasks_, products_.back().blocking.tasks());
    return source;
  }

  void run_task(const Call& call, const Phase& phase, Index task, const float* input, const float* weights,
                const Finish& whole) const {
    const Blocking& blocking = phase.blocking;
    const Blocking::Block block = blocking.block(task);
    const Index row = is_scattered_ ? phase.first_output : block.row;
    const Index column = block.matrix * filters_ + block.column;
    const Finish finish = whole.at(row, column);
    Product product{.rows = block.rows,
                    .columns = block.columns,
                    .a = input + phase.first_input + block.matrix * group_stride_,
                    .a_pitch = phase.inputs.step(),
                    .depth_offsets = phase.depth_offsets.empty() ? nullptr : phase.depth_offsets.data(),
                    .b = weights + phase.packed_offset + blocking.packed_offset(block),
                    .c = call.output() + row * epilogue_.pitch() + column,
                    .c_pitch = epilogue_.pitch(),
                    .finish = &finish};
    Index row_offsets[Blocking::most_rows];
    Index output_rows[Blocking::most_rows];
    if (phase.inputs.is_even()) {
      product.a += block.row * product.a_pitch;
    } else {
      phase.inputs.list(block.row, std::span(row_offsets, block.rows));
      product.row_offsets = row_offsets;
    }
    if (is_scattered_) {
      phase.outputs.list(block.row, std::span(output_rows, block.rows));
      product.c_rows = output_rows;
    }
    const Phase& next = &phase == &products_.back() ? products_.front() : *(&phase + 1);
    const Blocking::Block next_block = next.blocking.block(&phase == &products_.back() ? task + 1 : task);
    blocking.multiply(product, weights + next.packed_offset + next.blocking.packed_offset(next_block));
    if (!is_scattered_) epilogue_.complete(call, row, block.rows, column, block.columns);
  }

  Epilogue epilogue_;
  std::optional<PaddedCopy> pad_;
  Index padded_floats_ = 0;
  std::vector<Phase> products_;
  Index most_tasks_ = 0;
  bool is_scattered_ = false;
  Index group_stride_ = 0;
  /// Of each group.
  Index filters_ = 0;
  std::unique_ptr<PackedWeights> weights_;
};

}  // namespace

Phases phases_of(const Step& step) {
  Phases phases;
  if (const auto* op = step.op.as<ConvTranspose>()) {
    const Integers wanted = step.has_input(3) ? read_integers(step.inputs[3].constant.tensor()) : Integers{};
    for (const WindowAxis& axis : op->axes(step.inputs[0].shape(), step.inputs[1].shape(), wanted)) {
      phases.push_back(backward_phases(axis));
    }
  } else {
    for (const WindowAxis& axis : axes_of(step)) phases.push_back(forward_phases(axis));
  }
  return phases;
}

std::vector<std::vector<const AxisPhase*>> combinations_of(const Phases& phases) {
  Shape counts;
  for (const std::vector<AxisPhase>& axis : phases) counts.push_back(std::ssize(axis));
  Shape choice = Shape::filled(counts.rank(), 0);
  std::vector<std::vector<const AxisPhase*>> all;
  do {
    std::vector<const AxisPhase*>& chosen = all.emplace_back();
    for (int axis = 0; axis < counts.rank(); ++axis) chosen.push_back(&phases[axis][choice[axis]]);
  } while (advance(choice, counts));
  return all;
}

PhaseProduct product_of_phase(const Step& step, const std::vector<const AxisPhase*>& chosen) {
  const Shape& output = step.outputs[0].shape();
  const Strides output_strides = dense_strides(output);
  const Strides filter_strides = dense_strides(step.inputs[1].shape());
  PhaseProduct product{matrices_of(step)};
  product.weights.taps = {0};
  product.outputs.append(output[0], output_strides[1]);
  for (int axis = 2; axis < output.rank(); ++axis) {
    const AxisPhase& phase = *chosen[axis - 2];
    product.weights.taps = crossed(product.weights.taps, phase.taps, filter_strides[axis]);
    product.outputs.append(phase.count, phase.spacing * output_strides[axis]);
    product.first_output += phase.first * output_strides[axis];
  }
  return product;
}

Candidate direct_candidate(const StepHandle& step, const Device& device) {
  const MatrixSource source = matrices_of(*step);
  const Shape& output = step->outputs[0].shape();
  const Blocking blocking(device, source.groups, output.count() / output[1], source.columns, source.depth());
  return {.name = "direct",
          .cost = blocking.cycles() / cycles_per_microsecond,
          .packed_bytes = source.packed_floats(*device.simd) * 4,
          .make = [step, device] { return std::make_shared<DirectKernel>(*step, device); }};
}

}  // namespace ferrule::cpu
