// Convolutions that Winograd's kernels take in parts: a grouped one as a convolution for each group, and a
// three-dimensional one as that of images in which the planes under the filter are stacked as channels.
#include <utility>

#include "backends/cpu/kernels/convolution.hpp"
#include "base/elements.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace ferrule::cpu {
namespace {

constexpr std::size_t most_reads = 4 + Program::most_inputs;

/// How far each operand of a part lies from the same one of the part before, in floats.
struct PartSteps {
  std::array<Index, most_reads> reads{};
  Index output = 0;
};

/// `input`, if given, replaces the call's first.
void run_part(const Kernel& kernel, Call call, const PartSteps& steps, Index part, float* input = nullptr) {
  std::array<void*, most_reads> reads{};
  for (std::size_t i = 0; i < call.reads.size(); ++i) {
    if (call.reads[i] != nullptr) reads[i] = static_cast<float*>(call.reads[i]) + part * steps.reads[i];
  }
  if (input != nullptr) reads[0] = input;
  void* const output = call.output() + part * steps.output;
  call.reads = std::span(reads).first(call.reads.size());
  call.writes = {&output, 1};
  static_cast<const CpuKernel&>(kernel).run(call);
}

void set_weights(Step& step, const Shape& shape, const std::string& name, std::function<Tensor(const Tensor&)> select) {
  const Constant whole = step.inputs[1].constant;
  const TensorType type{whole.type().dtype, shape};
  step.inputs[1].layout = dense_layout(type);
  step.inputs[1].constant = Constant::deferred(type, hash_text(name, whole.id()), [=, select = std::move(select)] {
    const Tensor all = whole.tensor();
    const Tensor part = select(all);
    const Tensor copy(type.dtype, part.shape());
    copy_elements(part, copy);
    return copy.reshaped(shape);
  });
}

/// `count` indices of one axis of a dense tensor, which the caller keeps.
Tensor narrowed(const Tensor& tensor, int axis, Index first, Index count) {
  Layout layout = dense_layout(tensor.type());
  layout.shape[axis] = count;
  return view_of(layout, static_cast<char*>(tensor.data()) + first * layout.strides[axis] * size_of(layout.dtype));
}

StepHandle group_of(Step step, Index group) {
  Conv conv = *step.op.as<Conv>();
  const Index groups = std::exchange(conv.groups, 1);
  step.op = conv;
  Shape shape = step.inputs[1].shape();
  const Index filters = shape[0] /= groups;
  set_weights(step, shape, join("group ", group, " of ", groups),
              [=](const Tensor& all) { return narrowed(all, 0, group * filters, filters); });
  for (Operand& extra : step.extras)
    (extra.layout = broadcast(extra.layout, step.outputs[0].shape())).shape[1] = filters;
  if (step.has_input(bias_input)) step.inputs[bias_input].layout.shape = {filters};
  step.inputs[0].layout.shape[1] = shape[1];
  step.outputs[0].layout.shape[1] = filters;
  return std::make_shared<const Step>(std::move(step));
}

class GroupsKernel final : public CpuKernel {
 public:
  /// If `inner` has fewer threads than `device`, each thread takes whole groups.
  GroupsKernel(const Step& step, const Device& device, const Device& inner, const std::string& name)
      : threads_(device.threads / inner.threads) {
    const Index groups = step.op.as<Conv>()->groups;
    for (Index group = 0; group < groups; ++group) {
      const StepHandle part = group_of(step, group);
      std::vector<Candidate> candidates;
      const std::shared_ptr<const void> survey = add_winograd_candidates(part, inner, candidates);
      const auto same = std::ranges::find(candidates, name, &Candidate::name);
      kernels_.push_back(same != candidates.end() ? same->make()
                                                  : kept_with(direct_candidate(part, inner).make(), survey));
      floats_ = std::max(floats_, thread_share(divide_up(kernels_.back()->scratch_bytes(), 4)));
    }
    steps_.reads[0] = step.inputs[1].shape()[1];
    steps_.reads[bias_input] = steps_.output = step.outputs[0].shape()[1] / groups;
    for (std::size_t i = 0; i < step.extras.size(); ++i) {
      steps_.reads[step.inputs.size() + i] =
          steps_.output * broadcast(step.extras[i].layout, step.outputs[0].shape()).strides[1];
    }
  }

  std::int64_t scratch_bytes() const override { return threads_ * floats_ * 4; }

  void run(const Call& call) const override {
    if (threads_ == 1) {
      for (Index group = 0; group < std::ssize(kernels_); ++group) run_part(*kernels_[group], call, steps_, group);
      return;
    }
    call.pool->run(std::ssize(kernels_), [&](Index group, int thread) {
      ThreadPool alone(1);
      run_part(*kernels_[group], {call.reads, call.writes, call.own_scratch(thread), floats_, &alone}, steps_, group);
    });
  }

 private:
  int threads_;
  Index floats_ = 0;
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  PartSteps steps_;
};

/// [N, C, D, H, W] as `count` of the N * D images, if those are evenly spaced.
std::optional<Layout> as_images(const Layout& volume, Index count) {
  const Shape& shape = volume.shape;
  if (shape[0] > 1 && shape[2] > 1 && volume.strides[0] != shape[2] * volume.strides[2]) return std::nullopt;
  Layout images = transposed(volume, Integers{shape[2] > 1 ? 2 : 0, 1, 3, 4});
  images.shape[0] = count;
  return images;
}

/// The output's planes go a slab at a time, so that the stacked input stays small.
struct Stacking {
  Layout input;
  WindowAxis along;
  /// The taps of the first axis that ever meet the input.
  Index first_tap = 0;
  Index taps = 0;
  Index planes = 0;
  Index slab = 1;
  StepHandle images;
  PartSteps steps;
};

std::optional<Stacking> stacking_of(const Step& volumes, const Device& device) {
  const std::vector<WindowAxis> axes = axes_of(volumes);
  const Shape& input = volumes.inputs[0].shape();
  const Shape& filters = volumes.inputs[1].shape();
  Stacking found{volumes.inputs[0].layout, axes[0]};
  found.first_tap = taps_before(axes[0], (axes[0].output - 1) * axes[0].stride - axes[0].pad_begin, 0);
  found.taps = taps_before(axes[0], -axes[0].pad_begin, axes[0].input) - found.first_tap;
  if (found.taps <= 0) return std::nullopt;
  found.planes = input[0] * axes[0].output;
  const Index most_floats = std::max<Index>(Index{1} << 20, device.threads * device.caches.second / 2);
  found.slab = std::clamp<Index>(most_floats / (found.taps * input[1] * input[3] * input[4]), 1, found.planes);
  while (found.planes % found.slab != 0) --found.slab;

  Step step = volumes;
  const auto of_both = [&](Index WindowAxis::* field) { return Integers{axes[1].*field, axes[2].*field}; };
  step.op = Conv{Window{of_both(&WindowAxis::stride), of_both(&WindowAxis::dilation), of_both(&WindowAxis::pad_begin),
                        of_both(&WindowAxis::pad_end)}};
  const Index channels = found.taps * input[1];
  step.inputs[0].layout = fresh_layout({DType::f32, {found.slab, channels, input[3], input[4]}}, Form::pixels);
  set_weights(step, {filters[0], channels, filters[3], filters[4]}, join("stacked ", found.first_tap, " ", found.taps),
              [first = found.first_tap, taps = found.taps](const Tensor& all) {
                return permuted_view(narrowed(all, 2, first, taps), Integers{0, 2, 1, 3, 4});
              });
  for (std::size_t i = step.inputs.size(); i <= step.inputs.size() + step.extras.size(); ++i) {
    Layout& layout = step.operand(i).layout;
    const std::optional<Layout> images = as_images(broadcast(layout, volumes.outputs[0].shape()), found.slab);
    if (!images) return std::nullopt;
    layout = *images;
    (&layout == &step.outputs[0].layout ? found.steps.output : found.steps.reads[i]) = found.slab * layout.strides[0];
  }
  found.images = std::make_shared<const Step>(std::move(step));
  return found;
}

class StackedKernel final : public CpuKernel {
 public:
  StackedKernel(const Stacking& stacking, const Routines& simd, std::shared_ptr<const Kernel> kernel)
      : simd_(&simd),
        stacking_(stacking),
        stacked_floats_(round_up(stacking.images->inputs[0].shape().count(), line_floats)),
        kernel_(std::move(kernel)) {
    stacking_.images = nullptr;
  }

  std::int64_t scratch_bytes() const override { return stacked_floats_ * 4 + kernel_->scratch_bytes(); }
  std::span<const std::byte> weights() const override { return static_cast<const CpuKernel&>(*kernel_).weights(); }

  void run(const Call& call) const override {
    const Shape& shape = stacking_.input.shape;
    const Index lines = stacking_.slab * shape[3];
    const Index line_size = shape[4] * stacking_.taps * shape[1];
    for (Index slab = 0; slab < stacking_.planes / stacking_.slab; ++slab) {
      call.pool->split(lines, line_size, [&](Index line, Index last, int /*thread*/) {
        for (; line < last; ++line) stack_line(call.input(0), slab * lines + line, call.scratch + line * line_size);
      });
      run_part(
          *kernel_,
          {call.reads, call.writes, call.scratch + stacked_floats_, call.scratch_floats - stacked_floats_, call.pool},
          stacking_.steps, slab, call.scratch);
    }
  }

 private:
  void stack_line(const float* data, Index line, float* to) const {
    const auto& [dtype, shape, strides, offset] = stacking_.input;
    const WindowAxis& along = stacking_.along;
    const Index plane = line / shape[3];
    const float* start = data + plane / along.output * strides[0] + line % shape[3] * strides[3];
    const float zero = 0;
    for (Index tap = 0; tap < stacking_.taps; ++tap) {
      const Index z =
          plane % along.output * along.stride - along.pad_begin + (stacking_.first_tap + tap) * along.dilation;
      const Grid<const float> from = z >= 0 && z < along.input
                                         ? Grid<const float>{start + z * strides[2], strides[4], strides[1]}
                                         : Grid<const float>{&zero, 0, 0};
      simd_->copy(from, {to + tap * shape[1], stacking_.taps * shape[1]}, shape[4], shape[1]);
    }
  }

  const Routines* simd_;
  Stacking stacking_;
  Index stacked_floats_;
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace

std::shared_ptr<const void> add_winograd_group_candidates(const StepHandle& step, const Device& device,
                                                          std::vector<Candidate>& candidates) {
  const Index groups = step->op.as<Conv>()->groups;
  const Shape& weights = step->inputs[1].shape();
  const Index narrowest = std::min(weights[0] / groups, weights[1]);
  // Each part has a cost of its own, which a small one does not repay.
  const Index results = step->outputs[0].shape().count() / groups;
  if (!step->inputs[1].constant || narrowest < 16 || groups > 64 || results * weights[1] < 1 << 16) return nullptr;
  Device inner = device;
  if (groups % device.threads == 0 || groups >= 4 * Index{device.threads}) inner.threads = 1;
  std::vector<Candidate> parts;
  std::shared_ptr<const void> survey = add_winograd_candidates(group_of(*step, 0), inner, parts);
  for (const Candidate& part : parts) {
    candidates.push_back(
        {.name = part.name,
         .cost = (part.cost + 1) * static_cast<double>(divide_up(groups, device.threads / inner.threads)),
         .packed_bytes = part.packed_bytes * groups,
         .make = [=, name = part.name] { return std::make_shared<GroupsKernel>(*step, device, inner, name); },
         .needs_timing = narrowest < 64});
  }
  return survey;
}

std::shared_ptr<const void> add_winograd_volume_candidates(const StepHandle& step, const Device& device,
                                                           std::vector<Candidate>& candidates) {
  if (!step->inputs[1].constant || step->op.as<Conv>()->groups != 1) return nullptr;
  const std::optional<Stacking> stacking = stacking_of(*step, device);
  if (!stacking) return nullptr;
  std::vector<Candidate> parts;
  std::shared_ptr<const void> survey = add_winograd_candidates(stacking->images, device, parts);
  constexpr double floats_per_microsecond = 6000;
  const double copying = static_cast<double>(stacking->images->inputs[0].shape().count()) / floats_per_microsecond;
  const Index slabs = stacking->planes / stacking->slab;
  for (Candidate& part : parts) {
    part.cost = (part.cost + copying / device.threads) * static_cast<double>(slabs);
    part.make = [stacking, simd = device.simd, make = std::move(part.make)] {
      return std::make_shared<StackedKernel>(*stacking, *simd, make());
    };
    candidates.push_back(std::move(part));
  }
  return survey;
}

}  // namespace ferrule::cpu
