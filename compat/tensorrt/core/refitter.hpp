// New weights for a plan, by TensorRT's names for them.
#pragma once

#include "core/definition.hpp"

namespace ferrule::tensorrt {

class Refitter {
 public:
  struct Entry {
    std::string inner_name;
    /// The model's or the program's name for it, or else one that is made from the layer's.
    std::string name;
    /// For a parsed model's weights, which belong to no layer, the name again.
    std::string layer;
    /// A WeightsRole.
    int role = 0;
    TensorType type;
  };

  /// Throws unless the plan is refittable.
  explicit Refitter(std::shared_ptr<Plan> plan);

  Memory memory() const { return plan_->memory(); }
  const std::vector<Entry>& entries() const { return entries_; }
  /// These throw an error that lists the weights.
  const Entry& find(std::string_view name) const;
  const Entry& find(std::string_view layer, int role) const;
  /// Copies the values, which may be in the device's memory.
  void set(const Entry& entry, const Tensor& values);
  void unset(std::string_view name);
  /// Empty unless they have been set.
  Tensor get(std::string_view name) const;
  /// Sets all the weights that an ONNX model has under the same names.
  void set_from(const ModelSource& model);
  void refit();

 private:
  [[noreturn]] void refuse_unknown(const std::string& wanted) const;

  std::shared_ptr<Plan> plan_;
  std::vector<Entry> entries_;
  Tensors given_;
};

}  // namespace ferrule::tensorrt
