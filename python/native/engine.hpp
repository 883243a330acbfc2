#pragma once

#include "bindings.hpp"

namespace ferrule::python {

/// An engine with what each call from Python needs. The interpreter lock guards its members.
class BoundEngine {
 public:
  explicit BoundEngine(Engine engine);

  const Engine& engine() const { return engine_; }
  /// Gives NumPy arrays by name, in the model's order.
  nb::dict run(const nb::dict& inputs);
  /// Gives objects for `from_dlpack`: in the device's memory if there is a stream, and else on the host.
  nb::dict launch(const nb::dict& inputs, nb::handle stream);
  void enqueue(const nb::dict& inputs, const nb::dict& outputs, nb::handle stream);
  void synchronise();

 private:
  Tensors take_inputs(const nb::dict& arrays);
  /// Lends an idle context to `body`, which runs without the lock.
  void with_context(const std::function<void(Context&)>& body);

  Engine engine_;
  std::optional<int> gpu_;
  std::map<std::string, DType> input_types_;
  std::vector<std::string> output_names_;
  std::vector<Context> idle_;
  bool has_noted_conversion_ = false;
};

}  // namespace ferrule::python
