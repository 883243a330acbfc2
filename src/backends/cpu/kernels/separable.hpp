#pragma once

#include "ops/convolution.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// An optional 1x1 convolution that widens, a depthwise one, and a 1x1 one that narrows, run a row at a time so that
/// the wide tensors never exist. Inputs: data, then the weights and the optional bias of each of the three.
struct Separable {
  static constexpr std::string_view name = "Separable";
  Conv depthwise;
  Program after_expand;
  Program after_depthwise;

  void fields(Fields& field);
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
