#pragma once

#include "backends/cuda/runtime/device.hpp"
#include "plan/plan.hpp"

namespace ferrule::cuda {

/// Reads and writes a bound plan's operands from the host, while nothing runs.
class HostView {
 public:
  HostView(Device& device, const Plan& plan, const Bases& bases) : device_(device), plan_(plan), bases_(bases) {}

  /// A dense copy in the storage type.
  Tensor read(const Operand& operand) const;
  /// The step's inputs and then its extras, with constants left empty.
  std::vector<Tensor> read_operands(const Step& step) const;
  void write(const Tensor& values, const Operand& operand) const;

 private:
  Tensor read_buffer(const Operand& operand) const;

  Device& device_;
  const Plan& plan_;
  Bases bases_;
};

}  // namespace ferrule::cuda
