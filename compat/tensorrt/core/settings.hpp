// A layer's settings, and the defaults of those that are not set.
#pragma once

#include <map>
#include <variant>

#include "core/table.hpp"

namespace ferrule::tensorrt {

/// A number or an enumerator is a list of one. An empty tensor means no weights.
using Setting = std::variant<Reals, Tensor, std::string>;

class Settings {
 public:
  Settings() = default;
  explicit Settings(const LayerClass* owner) : class_(owner) {}

  /// Throws if the layer has no such property. Weights are copied.
  void set(std::string_view name, Setting value);
  void erase(std::string_view key);
  bool contains(std::string_view key) const { return values_.contains(key); }

  /// What was set, or else TensorRT's default; empty if there is none. `input_rank` gives the rank of the layer's first
  /// input, less its `batch_axes`, and is called only where the default depends on that.
  Reals numbers(std::string_view name, int batch_axes = 0, const std::function<int()>& input_rank = {}) const;
  /// Empty if there are none.
  Tensor weights(std::string_view key) const;
  const std::string& text(std::string_view key) const;
  /// Where the program had each of the weights, which is how it names them.
  const std::map<std::string, const void*>& sources() const { return sources_; }

 private:
  template <class T>
  const T* find(std::string_view key) const {
    const auto found = values_.find(key);
    return found != values_.end() ? std::get_if<T>(&found->second) : nullptr;
  }
  const Property& property(std::string_view name) const;
  Reals default_of(const Property& property, int batch_axes, const std::function<int()>& input_rank) const;

  const LayerClass* class_ = nullptr;
  std::map<std::string, Setting, std::less<>> values_;
  std::map<std::string, const void*> sources_;
};

/// The key of a recurrent layer's matrix or bias. `gate` is an RNNGateType.
std::string gate_key(bool is_bias, std::int64_t layer, int gate, bool is_for_input);

}  // namespace ferrule::tensorrt
