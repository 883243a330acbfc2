#pragma once

#include "engine/calibration/errors.hpp"
#include "engine/calibration/placement.hpp"
#include "engine/runtime.hpp"

namespace ferrule {

/// Whether a range is the one with the least error in the tensor itself, or holds every value that was seen. The rare
/// large values are noise in some networks, and decide the result in others.
enum class Clipping : std::uint8_t { least_error, none };

/// A floating-point network with a range for each tensor that may become codes, from which it makes and tries copies
/// with any of its layers quantised. It runs them on the CPU.
class Calibrator {
 public:
  /// Takes ranges from `options.ranges`, else from `samples`, else makes them up if `options.random_ranges` says to.
  Calibrator(const Blueprint& blueprint, const BuildOptions& options, std::span<const Tensors> samples);

  /// Those that can be quantised, in order.
  const Graph& graph() const { return blueprint_.graph; }
  const Layers& layers() const { return layers_; }
  std::string name_of(NodeId layer) const { return blueprint_.graph[layer].origin.label(); }
  /// Of the model's own tensors, by name.
  const ValueRanges& named_ranges() const { return named_ranges_.at(clipping_); }
  void set_clipping(Clipping clipping) { clipping_ = clipping; }
  const OutputComparison& comparison() const { return comparison_; }

  /// A copy with these layers quantised. It has the outputs that `comparison` needs.
  Blueprint with_quantised(const Layers& layers) const;
  /// The outputs of that copy for each sample.
  std::vector<Tensors> run(const Layers& quantised, std::span<const Tensors> samples);
  /// The layers with the error that each causes alone, the most harmful first.
  std::vector<std::pair<NodeId, double>> rank(std::span<const Tensors> samples);

 private:
  std::shared_ptr<const Runtime> start(Blueprint blueprint) const;
  Observations observe(std::string_view activity, std::span<const Tensors> samples) const;
  Ranges choose_ranges(const Observations& observed, Clipping clipping) const;
  void prepare_layers(const Observations& observed);

  const BuildOptions& options_;
  Blueprint blueprint_;
  OutputComparison comparison_;
  DType codes_;
  std::shared_ptr<Backend> cpu_;
  Layers layers_;
  Clipping clipping_ = Clipping::least_error;
  std::map<Clipping, Ranges> ranges_;
  std::map<Clipping, ValueRanges> named_ranges_;
  std::map<NodeId, QuantisedWeights> weights_;
  /// Its packed weights serve the next copy too.
  std::shared_ptr<const Runtime> latest_;
};

std::vector<Tensors> run_samples(const std::shared_ptr<const Runtime>& runtime, std::span<const Tensors> samples);

}  // namespace ferrule
