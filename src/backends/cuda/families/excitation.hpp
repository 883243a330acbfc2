// A squeeze-and-excite block as one step. See kernels/excitation.cuh.
#pragma once

#include "backends/cuda/families/operands.hpp"

namespace ferrule {

/// The gates that two dense layers make of an image's channel means, repeated for each of its pixels. The epilogue
/// applies them. Inputs: data, and then for each layer its weights, an optional bias, and for codes its scales.
struct Excitation {
  static constexpr std::string_view name = "Excitation";
  static constexpr std::size_t hidden_weights = 1;
  static constexpr std::size_t gate_weights = 4;
  /// What is taken from the data, if they are codes.
  std::int64_t zero_point = 0;
  Program after_mean;
  /// Each layer is a 1 x 1 Conv, a MatMul, or a QuantisedProduct of one.
  Op hidden;
  Program after_hidden;
  Op gate;
  Program after_gate;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

namespace cuda {

struct ExcitationSizes {
  /// `weights` are the hidden layer's.
  ExcitationSizes(const Shape& data, const Shape& weights, Precision precision, const Excitation& op);

  std::int64_t images;
  std::int64_t channels;
  std::int64_t pixels;
  std::int64_t hidden;
  std::int64_t lanes;
  DType stored;
  /// Whether one block must sum all the pixels of its channels, since a program follows the mean.
  bool needs_whole_means;
};

/// How the kernels divide an image: into slices of `across` packets, and `parts` of its pixels.
struct ExcitationTiling {
  std::int64_t across = 1;
  std::int64_t slices = 1;
  std::int64_t parts = 1;
  /// The most pixels that one thread takes.
  std::int64_t items = 1;
  /// Microseconds.
  double cost = 0;
};

/// The quickest first. There may be none.
std::vector<ExcitationTiling> likely_tilings(const ExcitationSizes& sizes, const Properties& properties);

/// Makes an Excitation of each block that should be quicker so.
void fuse_excitations(Graph& graph, const Rewriting& rewriting);

}  // namespace cuda
}  // namespace ferrule
