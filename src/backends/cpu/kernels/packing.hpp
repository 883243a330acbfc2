// Weights in the order that the routines read them.
#pragma once

#include <functional>

#include "backends/cpu/kernels/family.hpp"

namespace ferrule::cpu {

/// Where the elements of `groups` right-hand sides lie. Packed, each is [panels, depth, panel], with zeros after the
/// last column. The depth goes by blocks of channels, then by tap, then by channel. That one order serves the direct
/// convolution and every Winograd transform, so neither a new shape nor another kernel needs the weights again.
struct MatrixSource {
  Index groups = 1;
  Index columns = 0;
  Index channels = 0;
  Index group_stride = 0;
  Index column_stride = 0;
  Index channel_stride = 0;
  Integers taps{0};

  Index depth() const { return channels * std::ssize(taps); }
  Index packed_floats(const Routines& simd) const { return groups * round_up(columns, simd.panel) * depth(); }
};

/// `channel * channel_stride + taps[tap]` for each step of the packed depth.
Integers depth_offsets(Index channels, Index channel_stride, const Integers& taps);

/// Packs a matrix [depth, columns] into panels that are `panel_stride` apart.
void pack_panels(const Routines& simd, Grid<const float> from, Index depth, Index columns, float* to,
                 Index panel_stride);
void pack_matrices(const Routines& simd, const MatrixSource& source, const float* from, float* to, ThreadPool& pool);

/// A packed form of a step's input 1. A constant is packed once and shared; anything else at every run.
class PackedWeights {
 public:
  using Pack = std::function<void(const float* from, float* to, ThreadPool&)>;

  static Need need(const Step& step) { return step.inputs[1].constant ? Need{Form::packed} : floats_in(Form::dense); }

  /// `form` and the constant's identity must decide what `pack` writes.
  PackedWeights(const Step& step, const Device& device, const std::string& form, Index floats, Pack pack);
  /// Of the matrices, one after another.
  PackedWeights(const Step& step, const Device& device, const std::vector<MatrixSource>& sources);

  /// It takes the start of the call's scratch memory.
  Index scratch_floats() const { return data_ ? 0 : round_up(floats_, line_floats); }
  const float* ready(const Call& call) const;
  /// Only of a constant.
  const float* data() const { return static_cast<const float*>(data_.get()); }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(data(), data_ ? floats_ : 0)); }

 private:
  Index floats_;
  Pack pack_;
  std::shared_ptr<const void> data_;
};

}  // namespace ferrule::cpu
