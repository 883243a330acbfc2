#include "bindings.hpp"

namespace ferrule::python {
namespace {

Network import_source(nb::handle source, nb::handle weights, bool random_weights, const nb::dict& shapes) {
  const ImportOptions options{
      .weights = text_of(weights), .random_weights = random_weights, .shapes = shapes_of(shapes), .log = log_line};
  if (nb::isinstance<nb::bytes>(source)) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    const std::string_view content(bytes.c_str(), bytes.size());
    return unlocked([&] { return import_model_bytes(content, options); });
  }
  const std::string path = text_of(source);
  return unlocked([&] { return import_model(path, options); });
}

}  // namespace

void bind_network(nb::module_& module) {
  nb::class_<Network>(module, "Network").def("select_outputs", [](Network& network, nb::handle names) {
    network.select_outputs(texts_of(names));
  });
  module.def("import_model", import_source);
  module.def("is_engine_file", [](nb::handle path) { return is_engine_file(text_of(path)); });
  module.def("load_plugin", [](nb::handle path) { return to_python(load_plugin(text_of(path))); });
}

}  // namespace ferrule::python
