#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "ferrule/tensor.hpp"

namespace ferrule {

/// An immutable tensor of the model. Its elements are in memory, or fetched again at each use so that they take
/// no room once a back end has packed them.
class Constant {
 public:
  Constant() = default;
  /// Shares `tensor`, which nobody may write afterwards.
  explicit Constant(const Tensor& tensor);
  /// `fetch` runs at every `tensor()`, on any thread. `id` must be a hash of whatever decides the elements.
  static Constant deferred(const TensorType& type, std::uint64_t id, std::function<Tensor()> fetch);

  explicit operator bool() const { return state_ != nullptr; }
  const TensorType& type() const;
  /// Equal ids mean equal types and elements. For a constant in memory it is `content_id` of its tensor.
  std::uint64_t id() const;
  bool is_deferred() const;
  /// The elements, dense and on the host.
  Tensor tensor() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// A constant that is worked out only when it is packed. `how` and the sources must decide its elements.
Constant derived(const TensorType& type, std::string_view how, const std::vector<Constant>& sources,
                 std::function<Tensor()> compute);

/// A hash of a dense host tensor's type and elements.
std::uint64_t content_id(const Tensor& tensor);

}  // namespace ferrule
