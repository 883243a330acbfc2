// A large filter at stride s is a small one at stride 1 on an image whose s x s cells have become channels, and
// Winograd's transforms then save more multiplications than the filter's padding adds.
#pragma once

#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/kernels/copy.hpp"

namespace ferrule::cpu {

/// The convolution of the folded image, if that is worth trying. Its filters have zeros that the model's lack, so it
/// gives the same results only for finite inputs.
std::optional<Step> folded_step(const Step& step, const Routines& simd);

/// Makes the input of a folded step from that of the original.
class Folding {
 public:
  Folding(const Step& original, const Step& folded, const Routines& simd);

  /// Of the folded image, and equally of the padded one that it is made from.
  Index floats() const { return round_up(padded_.shape.count(), line_floats); }
  void run(const float* input, float* padded, float* folded, ThreadPool& pool) const;

 private:
  Layout padded_;
  PaddedCopy pad_;
  Copy fold_;
};

}  // namespace ferrule::cpu
