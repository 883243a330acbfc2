#include "backends/cuda/host_view.hpp"

namespace ferrule::cuda {

Tensor HostView::read_buffer(const Operand& operand) const {
  Tensor buffer = uninitialised_tensor({operand.layout.dtype, {span_of(operand.layout)}});
  device_.copy(address_of(plan_, operand.buffer, bases_), buffer.data(), buffer.byte_count());
  return buffer;
}

Tensor HostView::read(const Operand& operand) const {
  const Layout& layout = operand.layout;
  return strided_view(read_buffer(operand), layout.shape, layout.strides, layout.offset).as(layout.dtype);
}

std::vector<Tensor> HostView::read_operands(const Step& step) const {
  std::vector<Tensor> tensors;
  for (const auto* operands : {&step.inputs, &step.extras}) {
    for (const Operand& operand : *operands)
      tensors.push_back(operand.present && !operand.constant ? read(operand) : Tensor());
  }
  return tensors;
}

void HostView::write(const Tensor& values, const Operand& operand) const {
  const Layout& layout = operand.layout;
  if (has_form(layout, Form::dense)) {
    const Tensor stored = values.as(layout.dtype);
    return device_.copy(stored.data(), address_of(plan_, operand, bases_), stored.byte_count());
  }
  const Tensor buffer = read_buffer(operand);
  copy_elements(values, strided_view(buffer, layout.shape, layout.strides, layout.offset));
  device_.copy(buffer.data(), address_of(plan_, operand.buffer, bases_), buffer.byte_count());
}

}  // namespace ferrule::cuda
