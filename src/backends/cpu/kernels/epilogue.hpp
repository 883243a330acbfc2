#pragma once

#include "backends/cpu/kernels/family.hpp"
#include "backends/cpu/kernels/interpreter.hpp"

namespace ferrule::cpu {

/// A step's bias and epilogue, for an output seen as a matrix. If the program is one that `Finish` can express, it
/// happens in registers. Otherwise only the bias does, and the interpreter goes over each block while it is in cache.
class Epilogue {
 public:
  /// The output has the form `rows` or `pixels`. `bias` is the index of an input that may be absent.
  Epilogue(const Step& step, Form form, int bias, const Routines& simd);

  Index rows() const { return rows_; }
  Index columns() const { return columns_; }
  Index pitch() const { return pitch_; }

  /// For the whole output.
  Finish finish(const Call& call) const;
  /// Does what `finish` has left undone in a block of the output.
  void complete(const Call& call, Index row, Index rows, Index column, Index columns) const {
    if (interpreter_) interpret(call, row, rows, column, columns);
  }
  /// The same for all of it, on every thread.
  void complete_all(const Call& call) const;

 private:
  struct Extra {
    Walk rows;
    Index column = 0;
  };

  bool is_activated() const { return finish_.has_low || finish_.is_gated || slopes_ >= 0 || !fixed_slopes_.empty(); }
  bool fit_in_registers(const Program& program);
  bool fit_binary(Function function, int extra);
  void interpret(const Call& call, Index row, Index rows, Index column, Index columns) const;

  Index rows_ = 0;
  Index columns_ = 0;
  Index pitch_ = 0;
  std::size_t first_extra_ = 0;
  std::vector<Extra> extras_;
  /// Everything but the addresses, which come from the operands with these indices.
  Finish finish_;
  int bias_ = -1;
  int addend_ = -1;
  int slopes_ = -1;
  std::vector<float> fixed_slopes_;
  std::optional<Interpreter> interpreter_;
};

}  // namespace ferrule::cpu
