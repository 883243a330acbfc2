// What ferrule.onnxruntime needs beside an engine: the model's own declarations, and plain GPU memory.
#include <set>

#include "api/access.hpp"
#include "backends/cuda/runtime/device.hpp"
#include "bindings.hpp"
#include "import/onnx/proto.hpp"
#include "import/wire.hpp"

namespace ferrule::python {
namespace {

/// (name, ONNX's number for the type, shape). An open extent is its name, or None.
nb::tuple to_tuple(const onnx::ValueProto& value) {
  nb::list extents;
  for (const auto& [extent, symbol] : value.shape.value_or(std::vector<onnx::ValueProto::Extent>())) {
    extents.append(extent >= 0 ? nb::cast(extent) : symbol.empty() ? nb::none() : nb::object(to_python(symbol)));
  }
  return nb::make_tuple(to_python(value.name), value.element_type, extents);
}

/// The fields of ModelMetadata that only describe a model, by their names.
nb::dict description_of(std::string_view model) {
  nb::dict fields;
  for (WireReader field(model, "ModelProto"); field.next();) {
    if (field.number() == 2) fields["producer_name"] = to_python(field.bytes());
    if (field.number() == 4) fields["domain"] = to_python(field.bytes());
    if (field.number() == 5) fields["version"] = field.integer();
    if (field.number() == 6) fields["description"] = to_python(field.bytes());
    if (field.number() != 7) continue;
    for (WireReader inner(field.bytes(), "GraphProto"); inner.next();) {
      if (inner.number() == 2) fields["graph_name"] = to_python(inner.bytes());
      if (inner.number() == 10) fields["graph_description"] = to_python(inner.bytes());
    }
  }
  return fields;
}

/// The inputs that are not weights, the outputs, and the description.
nb::tuple declarations_of(nb::handle buffer) {
  const Tensor bytes = tensor_of(buffer, "model");
  const std::string_view content(static_cast<const char*>(bytes.data()), bytes.byte_count());
  const onnx::ModelProto model = guarded([&] { return onnx::parse_model(content); });
  std::set<std::string_view> weights;
  for (const onnx::InitialiserProto& weight : model.graph.initialisers) weights.insert(weight.name);
  nb::list inputs;
  nb::list outputs;
  for (const onnx::ValueProto& input : model.graph.inputs) {
    if (!weights.contains(input.name)) inputs.append(to_tuple(input));
  }
  for (const onnx::ValueProto& output : model.graph.outputs) outputs.append(to_tuple(output));
  return nb::make_tuple(inputs, outputs, description_of(content));
}

struct Gpu {
  std::shared_ptr<cuda::Device> device;
};

struct GpuMemory {
  std::shared_ptr<void> memory;
};

}  // namespace

void bind_onnxruntime(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("onnxruntime");
  module.def("declarations_of", declarations_of);
  nb::class_<GpuMemory>(module, "GpuMemory").def("address", [](const GpuMemory& self) {
    return reinterpret_cast<std::uintptr_t>(self.memory.get());
  });
  nb::class_<Gpu>(module, "Gpu")
      .def("allocate", [](const Gpu& self, std::size_t bytes) { return GpuMemory{self.device->allocate(bytes)}; })
      .def("copy", [](const Gpu& self, nb::handle source, nb::handle target, std::size_t bytes) {
        unlocked([&, from = pointer_of(source), to = pointer_of(target)] { self.device->copy(from, to, bytes); });
      });
  module.def("gpu", [](int ordinal) { return unlocked([&] { return Gpu{std::make_shared<cuda::Device>(ordinal)}; }); });
}

}  // namespace ferrule::python
