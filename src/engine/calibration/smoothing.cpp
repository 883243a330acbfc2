#include "engine/calibration/smoothing.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"
#include "ops/pool.hpp"
#include "passes/passes.hpp"

namespace ferrule {
namespace {

/// As multiples of their median.
Reals relative(Reals values) {
  Reals sorted = values;
  std::ranges::sort(sorted);
  const double usual = std::max(sorted[sorted.size() / 2], sorted.back() / 1024);
  for (double& value : values) value = usual > 0 ? value / usual : 1;
  return values;
}

/// Each channel becomes (x - shift) / divisor.
struct Smoothing {
  Reals shifts;
  Reals divisors;
};

/// Predicts the variance that rounding adds to the outputs of the layers that read one tensor.
class NoiseModel {
 public:
  NoiseModel(const Statistics& input, std::span<const Weights> weights)
      : input_(input), weights_(weights), peaks_(input.channels().size()), energies_(peaks_.size()) {
    for (const Weights& own : weights) {
      own.for_each([&](std::int64_t c, std::int64_t /*k*/, float weight) {
        peaks_[c] = std::max<double>(peaks_[c], std::abs(weight));
        energies_[c] += weight * weight;
      });
    }
  }

  Smoothing none() const { return {Reals(peaks_.size()), Reals(peaks_.size(), 1)}; }

  /// Divisors of size ^ `strength` / weight ^ `balance`. A channel counts as large only if its typical values are large
  /// as well as its extremes. One that a few samples excite is like any other, which other inputs will excite as much.
  Smoothing propose(bool shifts, double strength, double balance) const {
    Smoothing result = none();
    Reals reaches;
    Reals spreads;
    for (const Statistics::Channel& channel : input_.channels()) {
      const double mean = channel.sum / input_.count();
      const double shift = result.shifts[reaches.size()] = shifts ? (channel.low + channel.high) / 2 : 0;
      reaches.push_back(std::max(channel.high - shift, shift - channel.low));
      spreads.push_back(std::sqrt(variance(channel) + (mean - shift) * (mean - shift)));
    }
    reaches = relative(std::move(reaches));
    spreads = relative(std::move(spreads));
    const Reals peaks = relative(peaks_);
    for (std::size_t c = 0; c < reaches.size(); ++c) {
      const double size = std::max(std::min(reaches[c], spreads[c]), 1.0);
      result.divisors[c] =
          std::clamp(std::pow(size, strength) / std::pow(std::max(peaks[c], 1 / size), balance), 1.0, 256.0);
    }
    return result;
  }

  double noise(const Smoothing& smoothing) const {
    ValueRange range;
    double gain = 0;
    std::vector<float> variances;
    for (const Statistics::Channel& channel : input_.channels()) {
      const std::size_t c = variances.size();
      const double shift = smoothing.shifts[c];
      const double divisor = smoothing.divisors[c];
      range = {std::min(range.low, (channel.low - shift) / divisor),
               std::max(range.high, (channel.high - shift) / divisor)};
      gain += energies_[c] * divisor * divisor;
      // The corrected bias takes care of the mean.
      variances.push_back(static_cast<float>(variance(channel) / (divisor * divisor)));
    }
    const double step =
        (input_.axis() == 1 && range.low < 0 ? 2 * std::max(-range.low, range.high) : range.high - range.low) / 255;
    double total = gain * step * step;
    const std::vector<float> divisors(smoothing.divisors.begin(), smoothing.divisors.end());
    for (const Weights& own : weights_) {
      std::vector<float> peaks(own.outputs());
      std::vector<float> exposures(own.outputs());
      own.for_each([&](std::int64_t c, std::int64_t k, float weight) {
        peaks[k] = std::max(peaks[k], std::abs(weight) * divisors[c]);
        exposures[k] += variances[c];
      });
      for (std::size_t k = 0; k < peaks.size(); ++k) total += peaks[k] / 127.0 * peaks[k] / 127.0 * exposures[k];
    }
    return total / 12;
  }

  double signal() const {
    double total = 0;
    for (std::size_t c = 0; c < energies_.size(); ++c) total += variance(input_.channels()[c]) * energies_[c];
    return total;
  }

 private:
  double variance(const Statistics::Channel& channel) const {
    const double mean = channel.sum / input_.count();
    return std::max(channel.squares / input_.count() - mean * mean, 0.0);
  }

  const Statistics& input_;
  std::span<const Weights> weights_;
  /// Of the weights that read each channel: the largest, and the sum of squares.
  Reals peaks_;
  Reals energies_;
};

/// One tensor and the layers that read it.
class Smoother {
 public:
  Smoother(Graph& graph, ValueId x, Layers readers)
      : graph_(graph), x_(x), readers_(std::move(readers)), is_private_(graph.use_count(x) == readers_.size()) {
    for (const NodeId id : readers_) weights_.emplace_back(graph, graph[id]);
  }

  bool run(const Statistics& input) {
    const Node* source = graph_.producer(x_);
    const auto fits = [&](const Weights& own) { return own.inputs() == std::ssize(input.channels()); };
    // A few values tell little of what a channel can hold.
    constexpr double least_values = 256;
    if (!input.is_usable() || input.count() < least_values || !std::ranges::all_of(weights_, fits)) return false;
    const bool is_free = foldable_norm() != nullptr || !commuting_chain().empty();
    // Between convolutions, a multiplication that joins no kernel would cost more than the quantising saves.
    if (input.axis() == 1 && !is_free && (!is_private_ || source == nullptr || moved_inputs(graph_, *source) > 0))
      return false;
    const NoiseModel model(input, weights_);
    const double plain = model.noise(model.none());
    constexpr double negligible = 0.015 * 0.015;
    if (foldable_norm() == nullptr && plain < negligible * model.signal()) return false;
    double least = plain * (foldable_norm() != nullptr ? 0.8 : 0.4);
    std::optional<Smoothing> best;
    for (const auto& [strength, balance] : {std::pair(0.5, 0.5), {0.5, 0.0}, {0.75, 0.25}, {1.0, 0.0}}) {
      Smoothing smoothing =
          model.propose(input.axis() == -1 && graph_.producer_as<LayerNorm>(x_) != nullptr, strength, balance);
      if (const double noise = model.noise(smoothing); noise < least)
        std::tie(least, best) = std::pair(noise, std::move(smoothing));
    }
    if (!best) return false;
    const ValueId smoothed = smooth_input(*best, input.axis());
    for (std::size_t i = 0; i < readers_.size(); ++i) compensate(readers_[i], weights_[i], smoothed, *best);
    return true;
  }

 private:
  /// The norm that makes the tensor, if its own scale and bias can do the smoothing.
  const Node* foldable_norm() const {
    const auto* norm = is_private_ ? graph_.producer_as<LayerNorm>(x_) : nullptr;
    const int rank = graph_.shape(x_).rank();
    if (norm == nullptr || rank == 0 || normalise_axis(norm->axis, rank) != rank - 1 ||
        !graph_[readers_[0]].op.is<MatMul>())
      return nullptr;
    const Node* node = graph_.producer(x_);
    const auto is_row = [&](ValueId input) {
      return input == ValueId::none || (graph_.constant(input) && graph_.shape(input) == Shape{weights_[0].inputs()});
    };
    return is_row(node->input(1)) && is_row(node->input(2)) ? node : nullptr;
  }

  /// The ReLUs and maximum pools between a product and the tensor, the last first. They commute with a positive factor,
  /// which can then go into that product's weights. Empty if anything else lies between.
  std::vector<const Node*> commuting_chain() const {
    std::vector<const Node*> chain;
    const Node* node = is_private_ ? graph_.producer(x_) : nullptr;
    for (; node != nullptr && !is_product(node->op); node = private_producer(graph_, node->input(0))) {
      const auto* op = node->op.as<Elementwise>();
      const bool is_relu = applies(node, Function::clamp) && op->alpha == 0 && std::isinf(op->beta);
      const bool is_pool =
          node->op.is<Pool>() && moved_inputs(graph_, *node) > 0 && !graph_[readers_[0]].op.is<MatMul>();
      if (!is_relu && !is_pool && !applies(node, Function::leaky_relu)) return {};
      chain.push_back(node);
    }
    return node != nullptr ? chain : std::vector<const Node*>();
  }

  /// On behalf of `source`, which may be null.
  ValueId add(const Node* source, const Op& op, ValueIds inputs) {
    const NodeId id = graph_.add_node(op, std::move(inputs), source != nullptr ? source->origin : Origin{});
    graph_.set_position(id, source != nullptr ? source->position : 0);
    graph_.set_keep_fp32(id, source != nullptr && source->keep_fp32);
    return graph_[id].output();
  }

  ValueId smooth_input(const Smoothing& smoothing, int axis) {
    const std::size_t channels = smoothing.divisors.size();
    Shape shape = Shape::filled(axis == 1 ? weights_[0].floats().shape().rank() - 1 : 1, 1);
    shape[0] = static_cast<std::int64_t>(channels);
    const auto constant = [&](const Reals& values) {
      return graph_.add_constant(real_tensor({graph_.dtype(x_), shape}, values));
    };
    const Node* norm = foldable_norm();
    const auto parameter = [&](std::size_t input, double usual) {
      const Constant& own = graph_.constant(norm != nullptr ? norm->input(input) : ValueId::none);
      return own ? read_reals(own.tensor()) : Reals(channels, usual);
    };
    Reals factors = parameter(1, 1);
    Reals offsets = parameter(2, 0);
    for (std::size_t c = 0; c < channels; ++c) {
      factors[c] /= smoothing.divisors[c];
      offsets[c] = (offsets[c] - smoothing.shifts[c]) / smoothing.divisors[c];
    }
    if (norm != nullptr) return add(norm, norm->op, {norm->input(0), constant(factors), constant(offsets)});
    const std::vector<const Node*> chain = commuting_chain();
    const ValueId start = chain.empty() ? x_ : chain.back()->input(0);
    const Node* source = graph_.producer(start);
    ValueId x = add(source, Elementwise{Function::mul}, {start, constant(factors)});
    for (auto node = chain.rbegin(); node != chain.rend(); ++node) x = add(*node, (*node)->op, {x});
    return offsets == Reals(channels) ? x : add(source, Elementwise{Function::add}, {x, constant(offsets)});
  }

  void compensate(NodeId id, const Weights& weights, ValueId smoothed, const Smoothing& smoothing) {
    const Node& layer = graph_[id];
    const DType dtype = graph_.dtype(x_);
    Reals bias = bias_of(graph_, layer, weights.outputs());
    const Tensor scaled = uninitialised_tensor(weights.floats().type());
    float* next = scaled.values<float>().data();
    weights.for_each([&](std::int64_t c, std::int64_t k, float weight) {
      *next++ = weight * static_cast<float>(smoothing.divisors[c]);
      bias[k] += weight * smoothing.shifts[c];
    });
    Patch patch(graph_, id);
    patch.commit({patch.add(layer.op, {smoothed, patch.constant(scaled.as(dtype)),
                                       patch.constant(real_tensor({dtype, {weights.outputs()}}, bias))})});
  }

  Graph& graph_;
  ValueId x_;
  Layers readers_;
  bool is_private_;
  std::vector<Weights> weights_;
};

}  // namespace

bool smooth_outliers(Graph& graph, const Layers& layers, const Observations& observed) {
  ValueIds inputs;
  std::map<ValueId, Layers> readers;
  for (const NodeId id : layers) {
    const ValueId x = graph[id].input(0);
    if (readers[x].empty()) inputs.push_back(x);
    readers[x].push_back(id);
  }
  // From the last, since replacing a layer gives its output a new id.
  bool changed = false;
  for (auto x = inputs.rbegin(); x != inputs.rend(); ++x) {
    const auto input = observed.find(*x);
    const auto reads_alike = [&](NodeId id) { return input_channel_axis(graph[id].op) == input->second.axis(); };
    if (input == observed.end() || !std::ranges::all_of(readers[*x], reads_alike)) continue;
    changed = Smoother(graph, *x, readers[*x]).run(input->second) || changed;
  }
  if (changed) simplify(graph);
  return changed;
}

}  // namespace ferrule
