// A network of ONNX operators as plain data, so that it can be cut down and printed.
#pragma once

#include <functional>

#include "base/elements.hpp"
#include "ferrule/engine.hpp"

namespace ferrule::testing {

/// An index into `Recipe::tensors`.
using Id = int;
using Ids = std::vector<Id>;
inline constexpr Id absent = -1;

struct Item {
  enum class Role : std::uint8_t { input, constant, result };
  Role role = Role::result;
  /// For a result, what the reference gave when the layer was added.
  Tensor value;
  /// The axes of an input that are declared unknown.
  Integers open_axes;
  /// It belongs to arithmetic that IEEE 754 defines to the bit, so rounding excuses no difference.
  bool is_strict = false;
};

struct Layer {
  std::string operation;
  Ids inputs;
  LayerAttributes attributes;
  Ids outputs;
};

struct Recipe {
  std::vector<Item> tensors;
  std::vector<Layer> layers;
  Ids outputs;

  /// Whether a layer or an output uses it.
  bool is_read(Id id) const;
  const Item& output(const std::string& name) const;
  Network network() const;
  /// What `resize` makes of an open axis and its extent. Inputs that change repeat their values at random.
  using Resize = std::function<std::int64_t(std::int64_t axis, std::int64_t extent)>;
  Tensors inputs(const Resize& resize = {}) const;
  /// The reference, a layer at a time. Every tensor passes through `disturb`.
  Tensors evaluate(const Tensors& given, const std::function<Tensor(const Item&, const Tensor&)>& disturb) const;
  std::string describe() const;
};

/// The reference for one layer. `tensors` holds what it reads. Nothing if a result would exceed `most` elements.
std::vector<Tensor> evaluate_layer(const Layer& layer, const std::vector<Item>& tensors, std::int64_t most = INT64_MAX);

/// Cuts `recipe` down for as long as `fails` holds, asking it at most `attempts` times.
Recipe shrink(Recipe recipe, std::int64_t attempts, const std::function<bool(const Recipe&)>& fails);

/// The same numbers with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed * 0xD1342543DE82EF95U) {}

  double real(double low, double high) {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return low + (high - low) * static_cast<double>(bits >> 11) * 0x1p-53;
  }
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(real(0, static_cast<double>(limit))); }
  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) { return low + below(high - low + 1); }
  bool one_in(std::int64_t times) { return below(times) == 0; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  std::uint64_t state_;
};

}  // namespace ferrule::testing
