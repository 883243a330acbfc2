// Several layers that one implicit GEMM computes. Only GPU plans hold them.
#pragma once

#include "ops/convolution.hpp"
#include "ops/pool.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// A convolution plus a 1x1 one of another tensor, as in a projection shortcut.
/// Inputs: data, weights and bias of the first, then of the second. The biases may be absent.
struct SummedConvs {
  static constexpr std::string_view name = "SummedConvs";
  Conv main;
  Conv shortcut;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// Convolutions of one tensor that have the same window and activation, with an output each.
/// Inputs: data, then weights and bias for each.
struct SiblingConvs {
  static constexpr std::string_view name = "SiblingConvs";
  Conv conv;
  Program activation;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A 1x1 convolution of `prologue`'s result, as in a DenseNet. Inputs: data, weights and bias, and then the prologue's
/// other inputs, which are constants with a value for each channel.
struct PreactivatedConv {
  static constexpr std::string_view name = "PreactivatedConv";
  static constexpr std::size_t first_constant = 3;
  Program prologue;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

/// A convolution, its activation and a max pool. Inputs: data, weights and bias.
struct PooledConv {
  static constexpr std::string_view name = "PooledConv";
  Conv conv;
  Program activation;
  Pool pool;
  /// Whether the result before pooling is an output too. It then comes first.
  bool keeps_whole = false;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
