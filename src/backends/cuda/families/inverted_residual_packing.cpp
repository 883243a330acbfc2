// The weights of kernels/inverted_residual.cuh, in the order that its lanes read them.
#include <algorithm>

#include "backends/cuda/families/inverted_residual.hpp"
#include "base/half.hpp"

namespace ferrule::cuda {
namespace {

using Layer = InvertedResidual::Layer;
using enum InvertedResidual::Layer;

enum Parameter : std::uint8_t { weights, bias, scales };

class Packer {
 public:
  /// `constants` has the places of the step's inputs.
  Packer(InvertedResidual op, ResidualSizes sizes, const std::vector<Constant>& constants)
      : op_(std::move(op)), sizes_(std::move(sizes)) {
    for (const Constant& constant : constants)
      tensors_.push_back(constant ? constant.tensor().as(DType::f32) : Tensor());
  }

  Tensor records() {
    for (std::int64_t first = 0; first < sizes_.expanded; first += 16)
      sizes_.is_quantised ? add_codes(first) : add_halves(first);
    FERRULE_ASSERT(std::ssize(bytes_) == sizes_.slices() * sizes_.record_bytes());
    return finished();
  }

  Tensor projection_table() {
    for (std::int64_t filter = 0; filter < std::max<std::int64_t>(sizes_.filters, 4); ++filter)
      sizes_.is_quantised ? add(correction(project, filter)) : add(at(project, bias, filter));
    if (sizes_.is_quantised) add_scalings(project, 0, sizes_.filters);
    return finished();
  }

 private:
  template <class T>
  void add(T value) {
    bytes_ += bytes_of(value);
  }
  void add_weight(float weight) {
    sizes_.is_quantised ? add(static_cast<std::int8_t>(weight)) : add(float_to_f16(weight));
  }
  Tensor finished() const {
    const Tensor packed(DType::u8, {std::ssize(bytes_)});
    std::ranges::copy(bytes_, static_cast<char*>(packed.data()));
    return packed;
  }

  /// Empty beyond the last row.
  std::span<const float> row_of(Layer layer, Parameter parameter, std::int64_t row) const {
    const Tensor& tensor = tensors_[InvertedResidual::weights_of(layer) + parameter];
    if (!tensor || row >= tensor.shape()[0]) return {};
    const std::int64_t columns = tensor.count() / tensor.shape()[0];
    return {static_cast<const float*>(tensor.data()) + row * columns, static_cast<std::size_t>(columns)};
  }
  /// An element of a parameter seen as a matrix, or zero beyond its edges.
  float at(Layer layer, Parameter parameter, std::int64_t row, std::int64_t column = 0) const {
    const std::span<const float> line = row_of(layer, parameter, row);
    return column < std::ssize(line) ? line[column] : 0;
  }
  std::int32_t correction(Layer layer, std::int64_t filter) const {
    std::int64_t sum = 0;
    for (const float code : row_of(layer, weights, filter)) sum += static_cast<std::int64_t>(code);
    return static_cast<std::int32_t>(-op_.zero_point(layer) * sum);
  }

  /// Of 16 channels, the one in a column of one of the two MMAs.
  static std::int64_t channel_at(std::int64_t mma, std::int64_t column, bool permuted = true) {
    return permuted ? column / 2 * 4 + 2 * mma + column % 2 : 8 * mma + column;
  }
  /// Of the 32 numbers from which the lanes of a row start both MMAs, the channel of number `i`.
  static std::int64_t started_channel(std::int64_t i, bool permuted = true) {
    return channel_at(i / 16, i / 4 % 4 * 2 + i % 2, permuted);
  }

  /// 16 filters by 16 terms of FP16. A plane that is copied from the input is not permuted.
  void add_fragments(Layer layer, std::int64_t first_filter, std::int64_t first_term) {
    for (std::int64_t i = 0; i < 256; ++i) {
      const std::int64_t term = channel_at(i / 2 % 2, i / 8 % 4 * 2 + i % 2, sizes_.expands);
      add_weight(at(layer, weights, first_filter + channel_at(i / 4 % 2, i / 32), first_term + term));
    }
  }

  /// For each column, the pairs of taps, with the two MMAs side by side.
  void add_taps(std::int64_t first) {
    const bool is_permuted = sizes_.expands || sizes_.is_quantised;
    for (std::int64_t column = 0; column < 8; ++column) {
      for (std::int64_t i = 0; i < 2 * round_up(sizes_.taps(), 8 / sizes_.element_bytes()); ++i) {
        const auto [mma, tap] = sizes_.is_quantised ? std::pair(i % 2, i / 2) : std::pair(i / 2 % 2, i / 4 * 2 + i % 2);
        add_weight(at(depthwise, weights, first + channel_at(mma, column, is_permuted), tap));
      }
    }
  }

  void add_halves(std::int64_t first) {
    const auto add_bias = [&](Layer layer) {
      for (std::int64_t i = 0; i < 32; ++i) add(at(layer, bias, first + started_channel(i, sizes_.expands)));
    };
    for (std::int64_t term = 0; term < sizes_.terms(); ++term) add_fragments(expand, first, 16 * term);
    if (sizes_.expands) add_bias(expand);
    for (std::int64_t filter = 0; filter < sizes_.filters; filter += 16) add_fragments(project, filter, first);
    add_taps(first);
    add_bias(depthwise);
  }

  /// 16 filters by four times `run` terms of codes, of which each lane has `run` neighbours.
  void add_runs(Layer layer, std::int64_t first_filter, std::int64_t first_term, std::int64_t run) {
    for (std::int64_t lane = 0; lane < 32; ++lane) {
      for (std::int64_t i = 0; i < 2 * run; ++i)
        add_weight(
            at(layer, weights, first_filter + channel_at(i / run, lane / 4), first_term + lane % 4 * run + i % run));
    }
  }

  void add_scalings(Layer layer, std::int64_t first, std::int64_t count) {
    for (std::int64_t i = 0; i < 2 * count; ++i) add(at(layer, i % 8 < 4 ? scales : bias, first + i / 8 * 4 + i % 4));
  }

  void add_codes(std::int64_t first) {
    const auto add_channels = [&](Layer layer) {
      add_scalings(layer, first, 16);
      for (std::int64_t i = 0; i < 32; ++i) add(correction(layer, first + started_channel(i)));
    };
    for (std::int64_t term = 0; term < sizes_.terms(); ++term) add_runs(expand, first, 32 * term, 8);
    if (sizes_.expands) add_channels(expand);
    for (std::int64_t filter = 0; filter < sizes_.filters; filter += 16) add_runs(project, filter, first, 4);
    add_taps(first);
    add_channels(depthwise);
  }

  InvertedResidual op_;
  ResidualSizes sizes_;
  std::vector<Tensor> tensors_;
  std::string bytes_;
};

/// What `part` makes of the step's parameters from those of layer `first` on.
Place packed_by(Tensor (Packer::*part)(), std::string name, Layer first, const Step& step, const ResidualSizes& sizes) {
  const InvertedResidual& op = *step.op.as<InvertedResidual>();
  std::vector<Constant> constants(InvertedResidual::weights_of(project) + 3);
  std::vector<Constant> present;
  for (std::size_t input = InvertedResidual::weights_of(first); input < constants.size(); ++input) {
    if (!step.has_input(input)) continue;
    present.push_back(constants[input] = step.inputs[input].constant);
    name += join(" ", input);
  }
  name += join(" zeros ", op.zero_point(expand), " ", op.zero_point(depthwise), " ", op.zero_point(project));
  return Place::packed(name, present, [part, op, sizes, constants] { return (Packer(op, sizes, constants).*part)(); });
}

}  // namespace

Place records_of(const Step& step, const ResidualSizes& sizes) {
  return packed_by(&Packer::records, "inverted residual", expand, step, sizes);
}

Place projection_table_of(const Step& step, const ResidualSizes& sizes) {
  return packed_by(&Packer::projection_table, "projection table", project, step, sizes);
}

}  // namespace ferrule::cuda
