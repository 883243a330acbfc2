// Several layers that one implicit GEMM computes. Only GPU plans hold them.
//
// Each `Op conv` is a Conv, or a QuantisedProduct of one with constant scales and no zero points for its weights. Its
// "parameters" are its weights, its bias, which may be absent, and for a QuantisedProduct its scales.
#pragma once

#include "ops/convolution.hpp"
#include "ops/pool.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// How many parameters `conv` has. It may also be a PooledConv.
std::size_t parameter_count(const Op& conv);

/// A convolution plus a 1x1 one of another tensor, as in a projection shortcut.
/// Inputs: the data and the parameters of the first, then of the second.
struct SummedConvs {
  static constexpr std::string_view name = "SummedConvs";
  Op main;
  Op shortcut;

  std::size_t shortcut_input() const { return 1 + parameter_count(main); }
  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Convolutions of one tensor that have the same window and activation, with an output each.
/// Inputs: data, then the parameters of each.
struct SiblingConvs {
  static constexpr std::string_view name = "SiblingConvs";
  Op conv;
  Program activation;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A convolution of `prologue`'s result: a 1x1 one, as in a DenseNet, or a stem that normalises its input, which may be
/// a PooledConv. Inputs: data, parameters, and then the prologue's other inputs, which are constants with one value or
/// one for each channel.
struct PreactivatedConv {
  static constexpr std::string_view name = "PreactivatedConv";
  Program prologue;
  Op conv = Conv{};

  std::size_t first_constant() const { return 1 + parameter_count(conv); }
  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A convolution, its activation and a max pool. Inputs: data and parameters.
struct PooledConv {
  static constexpr std::string_view name = "PooledConv";
  Op conv;
  Program activation;
  Pool pool;
  /// Whether the result before pooling is an output too. It then comes first.
  bool keeps_whole = false;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A convolution or SummedConvs with its epilogue, and a 1x1 convolution of that with its activation.
/// Inputs: those of the first, the epilogue's extras, and the parameters of the second.
struct ChainedConvs {
  static constexpr std::string_view name = "ChainedConvs";
  Op first;
  std::size_t first_extra = 0;
  Program epilogue;
  Op second;
  Program activation;
  /// Whether the first's result is an output too. It then comes first.
  bool keeps_first = false;

  std::size_t second_parameters() const { return first_extra + epilogue.inputs - 1; }
  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
