#include "backends/cpu/kernels/convolution.hpp"

#include <numeric>

#include "backends/cpu/kernels/narrow/bf16.hpp"
#include "backends/cpu/kernels/paired.hpp"

namespace ferrule::cpu {
namespace {

/// With so few channels, the order that the caller's image has is as good as any, and saves a copy.
constexpr Index most_stem_channels = 4;

Needs convolution_needs(const Step& step, Form input) {
  return with_extras({.inputs = {floats_in(input), PackedWeights::need(step), floats_in(Form::dense), {Form::packed}},
                      .outputs = {matrix_output(step, Form::pixels)}},
                     step);
}

/// The direct kernel pads a copy of its input, so padding that dwarfs the tensors is left to the reference.
bool pads_modestly(const Step& step, const std::vector<WindowAxis>& axes) {
  auto padded = static_cast<double>(step.inputs[0].shape()[0] * step.inputs[0].shape()[1]);
  for (const WindowAxis& axis : axes) {
    padded *= static_cast<double>(axis.input) +
              static_cast<double>(axis.kernel - 1) * static_cast<double>(axis.dilation) +
              std::abs(static_cast<double>(axis.pad_begin)) + std::abs(static_cast<double>(axis.pad_end));
  }
  return padded < 1e8 + 64 * static_cast<double>(step.inputs[0].shape().count() + step.outputs[0].shape().count());
}

std::optional<Needs> conv_needs(const Step& step) {
  if (!computes_floats(step) || !pads_modestly(step, axes_of(step))) return std::nullopt;
  const Shape& weights = step.inputs[1].shape();
  const Index taps = extent_product(weights, 2, weights.rank());
  const bool has_few_channels = step.inputs[0].shape()[1] <= most_stem_channels;
  // Planes load an input for each product, which pays only where the channels would not fill a vector.
  if (is_planar_depthwise(step) && step.outputs[0].shape()[-1] >= 2 * line_floats &&
      (has_few_channels || (weights[0] < line_floats && taps <= 25))) {
    return with_extras({.inputs = {floats_in(Form::lines), PackedWeights::need(step), floats_in(Form::dense)},
                        .outputs = {floats_in(Form::rows)}},
                       step);
  }
  // A copy repays itself only if it is read for many panels or taps.
  const bool is_read_little = taps == 1 && weights[0] <= 128 && weights[1] > 1 &&
                              has_form(step.inputs[0].layout, Form::dense) &&
                              !has_form(step.inputs[0].layout, Form::pixels);
  return convolution_needs(step, has_few_channels || is_read_little ? Form::strided : Form::pixels);
}

/// A one-dimensional Conv as that of an image with a single row.
Step as_image(Step step) {
  const WindowAxis axis = axes_of(step)[0];
  step.op = Conv{Window{{1, axis.stride}, {1, axis.dilation}, {0, axis.pad_begin}, {0, axis.pad_end}},
                 step.op.as<Conv>()->groups};
  const auto add_rows = [](Layout& layout) {
    layout = reshaped(layout, {layout.shape[0], layout.shape[1], 1, layout.shape[2]}).value();
  };
  for (Operand& extra : step.extras) add_rows(extra.layout = broadcast(extra.layout, step.outputs[0].shape()));
  add_rows(step.inputs[0].layout);
  add_rows(step.inputs[1].layout);
  add_rows(step.outputs[0].layout);
  return step;
}

std::vector<Candidate> conv_candidates(const Step& step, const Device& device) {
  const auto handle = std::make_shared<const Step>(step.inputs[0].shape().rank() == 3 ? as_image(step) : step);
  const Layout& input = handle->inputs[0].layout;
  const int rank = input.shape.rank();
  const bool is_one_plane = input.shape[1] == 1 && has_form(step.outputs[0].layout, Form::rows);
  if (!has_form(step.outputs[0].layout, Form::pixels) || (is_one_plane && is_planar_depthwise(step)))
    return {planar_depthwise_candidate(handle, device)};
  std::vector<Candidate> candidates;
  if (rank <= 5 && has_form(input, Form::pixels)) add_depthwise_candidate(handle, device, candidates);
  if (!candidates.empty()) return candidates;
  if (rank == 4 && has_form(input, Form::pixels)) add_grouped_candidate(handle, device, candidates);
  add_bf16_candidate(*handle, device, candidates);
  const auto add_winograd = rank == 5                         ? add_winograd_volume_candidates
                            : step.op.as<Conv>()->groups == 1 ? add_winograd_candidates
                                                              : add_winograd_group_candidates;
  std::shared_ptr<const void> survey = rank <= 5 ? add_winograd(handle, device, candidates) : nullptr;
  Candidate direct = direct_candidate(handle, device);
  add_paired_candidate(handle, device, direct, candidates);
  direct.make = [make = std::move(direct.make), survey = std::move(survey)] { return kept_with(make(), survey); };
  candidates.push_back(std::move(direct));
  return candidates;
}

std::optional<Needs> transpose_needs(const Step& step) {
  if (!computes_floats(step) || (step.has_input(3) && !step.inputs[3].constant)) return std::nullopt;
  const Integers wanted = step.has_input(3) ? read_integers(step.inputs[3].constant.tensor()) : Integers{};
  const auto axes = step.op.as<ConvTranspose>()->axes(step.inputs[0].shape(), step.inputs[1].shape(), wanted);
  constexpr double most_phases = 4096;
  double phases = 1;
  for (const WindowAxis& axis : axes) phases *= static_cast<double>(axis.stride);
  if (phases > most_phases || !pads_modestly(step, axes)) return std::nullopt;
  return convolution_needs(step, Form::pixels);
}

std::vector<Candidate> transpose_candidates(const Step& step, const Device& device) {
  const auto handle = std::make_shared<const Step>(step);
  const Shape& weights = step.inputs[1].shape();
  const Device fitted = device.for_width(weights[0]);
  if (is_depthwise(step.op.as<ConvTranspose>()->groups, weights, *fitted.simd))
    return {depthwise_transpose_candidate(handle, fitted)};
  std::vector<Candidate> candidates = {direct_candidate(handle, device)};
  add_bf16_candidate(step, device, candidates);
  return candidates;
}

}  // namespace

MatrixSource filters_of(const Step& step) {
  const Shape& weights = step.inputs[1].shape();
  const Index groups = step.op.as<Conv>()->groups;
  const Index taps = extent_product(weights, 2, weights.rank());
  MatrixSource source{.groups = groups,
                      .columns = weights[0] / groups,
                      .channels = weights[1],
                      .group_stride = weights.count() / groups,
                      .column_stride = weights[1] * taps,
                      .channel_stride = taps,
                      .taps = Integers(taps)};
  std::iota(source.taps.begin(), source.taps.end(), 0);
  return source;
}

const Family conv_family{Conv::name, conv_needs, conv_candidates, true};
const Family conv_transpose_family{ConvTranspose::name, transpose_needs, transpose_candidates, true};

}  // namespace ferrule::cpu
