// The limit on the tensors that a model's layers expand to.
#pragma once

#include <cstdint>
#include <unordered_map>

namespace ferrule {

/// Throws ErrorCode::limit_exceeded if `tensors` are too many.
void check_tensor_count(std::size_t tensors);

/// Foresees that a model will pass the limit, long before it has: layers with the same operator, settings and numbers
/// of operands expand alike. A `kind` is a hash of those.
class ExpansionForecast {
 public:
  /// Announces a layer, before any is lowered.
  void expect(std::uint64_t kind) { ++kinds_[kind].waiting; }
  /// Takes note of a layer that has been lowered. Throws if those to come would pass the limit even if each made no
  /// more than the least of its kind so far.
  void record(std::uint64_t kind, std::size_t tensors);

 private:
  struct Kind {
    std::size_t waiting = 0;
    std::size_t least_tensors = 0;
    bool is_seen = false;
  };

  std::unordered_map<std::uint64_t, Kind> kinds_;
  std::size_t made_ = 0;
  std::size_t to_come_ = 0;
};

}  // namespace ferrule
