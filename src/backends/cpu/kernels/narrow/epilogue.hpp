#pragma once

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/interpreter.hpp"
#include "backends/cpu/kernels/narrow/chain.hpp"

namespace ferrule::cpu {

/// Takes a block of a product's accumulators, while it is in cache, through the scales, the bias and the epilogue to
/// the output, which is seen as a matrix. That is one pass if the program is a Chain, and otherwise the interpreter's.
class NarrowEpilogue {
 public:
  /// Where accumulators belong in the output.
  struct Place {
    Index row = 0;
    Index rows = 0;
    Index column = 0;
    Index columns = 0;
    Index row_step = 1;
  };

  /// The output has the form `rows` or `pixels`.
  NarrowEpilogue(const Step& step, Form form, const Routines& simd);

  /// Asks for the cache lines that `apply` will need.
  void fetch(const Call& call, const Place& place) const;
  /// `sums` are 32-bit integers or floats, in at most `ChainCall::Scaling::most_columns` columns.
  void apply(const Call& call, const TypedGrid& sums, const Place& place) const;

 private:
  struct Extra {
    Walk rows;
    Index column = 0;
    DType dtype = DType::f32;
  };

  void apply_evenly(const Call& call, std::span<TypedGrid> inputs, const Place& place) const;

  const Routines* simd_;
  DType dtype_;
  Index pitch_;
  /// Every product has it as input 2.
  bool has_bias_;
  bool is_dynamic_;
  std::size_t first_extra_;
  std::vector<Extra> extras_;
  /// With an interpreter, this stops at the product's result.
  Chain chain_;
  std::optional<Interpreter> interpreter_;
};

/// The needs of a step's extras and output, in whatever types they have, for a NarrowEpilogue.
Needs with_narrow_epilogue(std::vector<Need> inputs, const Step& step, Form form);

}  // namespace ferrule::cpu
