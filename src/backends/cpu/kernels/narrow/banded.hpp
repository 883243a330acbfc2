#pragma once

#include "backends/cpu/kernels/family.hpp"
#include "plan/quantised.hpp"

namespace ferrule {

/// Quantised convolutions of images, one after another. A thread takes a band of rows through them all, so the tensors
/// between them stay in its cache. Inputs: the first one's codes, then `parameters` for each convolution.
struct BandedConvs {
  static constexpr std::string_view name = "BandedConvs";
  /// From the weights to their zero points.
  static constexpr std::size_t parameters = QuantisedProduct::weight_zeros;
  std::vector<QuantisedProduct> convolutions;
  /// For all but the last. Each gives codes, and reads nothing else.
  std::vector<Program> epilogues;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

namespace cpu {

/// The rule that makes one of a depthwise convolution and its neighbours.
bool join_banded(Graph& graph, NodeId id, const Device& device);

}  // namespace cpu
}  // namespace ferrule
