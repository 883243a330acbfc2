#pragma once

#include <unordered_map>

#include "graph/graph.hpp"

namespace ferrule {

/// Computes constants from constants.
class Folder {
 public:
  /// Before an engine is stored, work is done at once and the file must not grow. For a plan, all but trifles is
  /// deferred, since the back end has usually packed the result already.
  enum class Purpose : std::uint8_t { engine, plan };
  explicit Folder(Purpose purpose) : purpose_(purpose) {}

  /// The operator's results, or none if they are too large to keep. An absent input tests false.
  /// `lasting_bytes` are those of the inputs that other nodes go on reading.
  std::vector<Constant> fold(const Op& op, const std::vector<Constant>& inputs, double lasting_bytes = 0);
  /// The first result, whatever its size.
  Constant apply(const Op& op, const std::vector<Constant>& inputs);
  Constant reshape(const Constant& constant, const Shape& shape);

  /// Whether there is time to look at weights.
  bool reads_weights() const { return purpose_ == Purpose::engine; }

  /// Up to this many elements are cheaper to compute than to defer.
  static constexpr std::int64_t trifle = 1024;

 private:
  std::vector<Constant> compute(const Op& op, const std::vector<Constant>& inputs, const Types& types);

  Purpose purpose_;
  /// The bytes that folding has added so far.
  double growth_ = 0;
  /// By id: the evaluations that fetching a deferred result takes.
  std::unordered_map<std::uint64_t, std::size_t> costs_;
};

/// The extents as an int64 vector.
Tensor shape_tensor(const Shape& shape);

}  // namespace ferrule
