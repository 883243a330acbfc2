#pragma once

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/walk.hpp"
#include "backends/cpu/simd/narrow/routines.hpp"

namespace ferrule::cpu {

/// The rows of a GEMM's A. For a convolution, a row is the channels under each tap in turn, and a block of rows is
/// gathered when it is needed. Distances are in bytes.
class LeftSide {
 public:
  /// Of a MatMul, whose input has lines.
  explicit LeftSide(const Layout& input);
  /// Of one phase of a convolution of pixels, with `channels` in a group.
  LeftSide(const Layout& input, Index channels, const std::vector<const AxisPhase*>& phase);

  Index row_bytes() const { return row_bytes_; }

  /// Gives the rows where they lie, if they are evenly spaced, or else in `spare`. Padding is the byte `fill`.
  Grid<const Byte> rows(const NarrowRoutines& simd, const Byte* input, Index first, Index count, Byte fill,
                        Grid<Byte> spare) const;

 private:
  struct Axis {
    AxisPhase phase;
    Index extent = 0;
    Index stride = 0;
  };
  /// Outputs [first, last) along the last axis.
  struct Range {
    Index first = 0;
    Index last = 0;

    Range within(Range outer) const {
      const Index low = std::clamp(first, outer.first, outer.last);
      return {low, std::clamp(last, low, outer.last)};
    }
  };

  /// `to` is the row of the range's first output.
  void gather_line(const NarrowRoutines& simd, const Byte* line, Range range, Byte fill, Grid<Byte> to) const;
  void gather_windows(const NarrowRoutines& simd, const Byte* input, Index line, Range range, Byte fill,
                      Grid<Byte> to) const;

  Index tap_bytes_;
  Index row_bytes_;
  /// Where each row starts, if there are no `axes_`, and otherwise each image.
  Walk starts_;
  Index first_start_ = 0;
  std::vector<Axis> axes_;
  /// For each tap of the last axis, the outputs for which it is inside the input.
  std::vector<Range> insides_;
  /// The outputs for which all those taps are one run of bytes.
  Range whole_;
};

}  // namespace ferrule::cpu
