// The tables, and a network's definition.
#include "core/layers.hpp"
#include "tensorrt.hpp"

namespace ferrule::python {
namespace {

using namespace tensorrt;

/// A second thread is refused while the first works without the interpreter lock.
struct Net {
  Definition definition;
  bool is_busy = false;

  Definition* operator->() {
    if (!is_busy) return &definition;
    refuse(ErrorCode::invalid_argument, "the object is in use by another thread", "give each thread its own");
  }

  template <class Body>
  auto work(const Body& body) {
    operator->();
    is_busy = true;
    const auto release = [](bool* flag) { *flag = false; };
    const std::unique_ptr<bool, decltype(release)> turn(&is_busy, release);
    return unlocked([&] { return body(definition); });
  }
};

using Indices = const std::vector<int>&;

Names names_of(nb::handle names) {
  const std::vector<std::string> listed = texts_of(names);
  return {listed.begin(), listed.end()};
}

std::optional<DType> optional_dtype(std::optional<int> number) {
  return number ? std::optional(dtype_numbered(*number)) : std::nullopt;
}

Profile profile_of(nb::handle listed) {
  Profile profile;
  for (const auto [name, shapes] : nb::cast<nb::dict>(listed))
    profile[text_of(name)] = {shape_of(shapes[0]), shape_of(shapes[1]), shape_of(shapes[2])};
  return profile;
}

/// `adapter` lives for as long as the build.
Calibrator calibrator_of(nb::handle adapter) {
  constexpr std::string_view what = "the calibrator";
  Calibrator calibrator{.algorithm = nb::cast<int>(adapter.attr("algorithm")),
                        .batch = nb::cast<std::int64_t>(adapter.attr("batch"))};
  calibrator.next_batch = [=](const std::vector<std::string>& names) {
    std::vector<void*> addresses;
    in_python(what, [&] {
      for (const nb::handle address : call(adapter.attr("next_batch"), to_python(names)))
        addresses.push_back(pointer_of(address));
    });
    return addresses;
  };
  calibrator.read_cache = [=] {
    std::string cache;
    in_python(what, [&] { cache = view_of(nb::cast<nb::bytes>(call(adapter.attr("read_cache")))); });
    return cache;
  };
  calibrator.write_cache = [=](const std::string& cache) {
    in_python(what, [&] { call(adapter.attr("write_cache"), to_bytes(cache)); });
  };
  return calibrator;
}

Monitor monitor_of(nb::handle face) {
  constexpr std::string_view what = "the progress monitor";
  Monitor monitor;
  monitor.start = [=](const std::string& phase, const std::string& parent, int steps) {
    in_python(what,
              [&] { call(face.attr("phase_start"), phase, parent.empty() ? nb::none() : nb::cast(parent), steps); });
  };
  monitor.step = [=](const std::string& phase, int step) {
    bool goes_on = true;
    in_python(what, [&] { goes_on = !call(face.attr("step_complete"), phase, step).is(nb::bool_(false)); });
    return goes_on;
  };
  monitor.finish = [=](const std::string& phase) {
    in_python(what, [&] {
      if (PyErr_Occurred() == nullptr) call(face.attr("phase_finish"), phase);
    });
  };
  return monitor;
}

BuildSettings build_settings(const nb::kwargs& given) {
  BuildSettings settings{.flags = names_of(given["flags"]),
                         .wants_dla = nb::cast<bool>(given["dla"]),
                         .name = text_of(given["name"]),
                         .max_batch = nb::cast<std::int64_t>(given["max_batch"]),
                         .optimisation_level = nb::cast<int>(given["level"]),
                         .progress = check_signals,
                         .allocator = allocator_of(given["allocate"])};
  for (const nb::handle profile : nb::object(given["profiles"])) {
    settings.profiles.push_back(profile_of(profile.attr("_shapes")));
    ProfileValues& values = settings.profile_values.emplace_back();
    for (const auto [name, lists] : nb::cast<nb::dict>(profile.attr("_values"))) {
      for (std::size_t which = 0; which < 3; ++which) values[text_of(name)][which] = nb::cast<Integers>(lists[which]);
    }
  }
  if (const nb::object profile = given["calibration_profile"]; !profile.is_none())
    settings.calibration_profile = profile_of(profile.attr("_shapes"));
  if (const nb::object calibrator = given["calibrator"]; !calibrator.is_none())
    settings.calibrator = calibrator_of(calibrator);
  if (const nb::object monitor = given["monitor"]; !monitor.is_none()) settings.monitor = monitor_of(monitor);
  return settings;
}

void bind_parsing(nb::class_<Net>& network) {
  network
      .def("parse_caffe",
           [](Net& self, nb::handle deploy, const nb::bytes& text, nb::handle model, const nb::bytes& weights) {
             const std::array<ModelSource, 2> sources = {
                 {{text_of(deploy), view_of(text)}, {text_of(model), view_of(weights)}}};
             self.work([&](Definition& definition) { definition.parse_caffe(sources[0], sources[1]); });
           })
      .def("parse_onnx",
           [](Net& self, nb::handle path, const nb::bytes& bytes) {
             const ModelSource source{text_of(path), view_of(bytes)};
             self.work([&](Definition& definition) { definition.parse_onnx(source); });
           })
      .def("parse_uff",
           [](Net& self, nb::handle path, const nb::bytes& bytes, const nb::list& listed, nb::handle names) {
             const ModelSource source{text_of(path), view_of(bytes)};
             const std::vector<std::string> outputs = texts_of(names);
             std::vector<UffInput> inputs;
             for (const nb::handle input : listed)
               inputs.push_back({text_of(input[0]), shape_of(input[1]), nb::cast<bool>(input[2])});
             self.work([&](Definition& definition) { definition.parse_uff(source, inputs, outputs); });
           })
      .def("find", [](Net& self, nb::handle name) { return self->find(text_of(name)); })
      .def("check", [](Net& self, const nb::kwargs& given) { self->check(build_settings(given)); })
      .def("build", [](Net& self, const nb::kwargs& given) {
        const BuildSettings settings = build_settings(given);
        return SharedPlan{self.work([&](Definition& definition) { return definition.build(settings); })};
      });
}

void bind_layers(nb::class_<Net>& network) {
  network.def("layer_count", [](Net& self) { return self->layer_count(); })
      .def("add_group", [](Net& self) { return self->add_group(); })
      .def("add_layer", [](Net& self, const std::string& kind, Indices inputs,
                           int group) { return self->add_layer(kind, inputs, group); })
      .def("add_plugin",
           [](Net& self, const std::string& kind, Indices inputs, Indices shape_inputs, nb::handle plugin) {
             return self->add_plugin(kind, inputs, shape_inputs, plugin_of(plugin)->clone());
           })
      .def("add_stock_plugin",
           [](Net& self, const StockLayer& stock, Indices inputs) { return self->add_stock_plugin(stock, inputs); })
      .def("set_numbers",
           [](Net& self, int layer, const std::string& key, const Reals& values) { self->set(layer, key, values); })
      .def("set_text", [](Net& self, int layer, const std::string& key,
                          nb::handle value) { self->set(layer, key, text_of(value)); })
      .def("set_weights",
           [](Net& self, int layer, const std::string& key, nb::handle address, int type, std::int64_t count) {
             self->set(layer, key, weights_at(pointer_of(address), type, count));
           })
      .def("name_weights", [](Net& self, nb::handle address,
                              nb::handle name) { return self->name_weights(pointer_of(address), text_of(name)); })
      .def("numbers", [](Net& self, int layer, const std::string& key) { return self->numbers(layer, key); })
      .def("text", [](Net& self, int layer,
                      const std::string& key) { return to_python(self->layer(layer).settings.text(key)); })
      .def("weights",
           [](Net& self, int layer, const std::string& key) {
             const Tensor values = self->layer(layer).settings.weights(key);
             return to_numpy(values ? copy_of(values) : Tensor(DType::f32, {0}));
           })
      .def(
          "set_precision",
          [](Net& self, int layer, std::optional<int> type) { self->set_precision(layer, optional_dtype(type)); },
          nb::arg(), nb::arg().none())
      .def(
          "set_output_type",
          [](Net& self, int layer, int output, std::optional<int> type) {
            self->set_output_type(layer, output, optional_dtype(type));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("set_input",
           [](Net& self, int layer, int position, int tensor) { self->set_input(layer, position, tensor); })
      .def("clear_input", [](Net& self, int layer, int position) { self->clear_input(layer, position); })
      .def("layer",
           [](Net& self, int index) {
             const DefinedLayer& layer = self->layer(index);
             return nb::make_tuple(layer.kind, to_python(layer.name), layer.inputs, layer.outputs);
           })
      .def("layer_type", [](Net& self, int index) { return type_number(self->layer(index)); })
      .def("name_layer", [](Net& self, int layer, nb::handle name) { self->layer(layer).name = text_of(name); });
}

void bind_tensors(nb::class_<Net>& network) {
  network.def("is_implicit", [](Net& self) { return self->is_implicit(); })
      .def("inputs", [](Net& self) { return self->inputs(); })
      .def("outputs", [](Net& self) { return self->outputs(); })
      .def("input", [](Net& self, int index) { return self->element(self->inputs(), index, "input"); })
      .def("output", [](Net& self, int index) { return self->element(self->outputs(), index, "output"); })
      .def("add_input",
           [](Net& self, nb::handle name, int type, nb::handle shape) {
             return self->add_input(text_of(name), dtype_numbered(type), shape_of(shape));
           })
      .def("mark_output", [](Net& self, int tensor,
                             bool is_shape) { is_shape ? self->mark_shape_output(tensor) : self->mark_output(tensor); })
      .def("unmark_output", [](Net& self, int tensor) { self->unmark_output(tensor); })
      .def("remove_tensor", [](Net& self, int tensor) { self->remove_tensor(tensor); })
      .def("tensor_name", [](Net& self, int tensor) { return to_python(self->tensor(tensor).name); })
      .def("name_tensor", [](Net& self, int tensor, nb::handle name) { self->tensor(tensor).name = text_of(name); })
      .def("type", [](Net& self, int tensor) { return described(self->type(tensor)); })
      .def("is_shape_tensor", [](Net& self, int tensor) { return self->is_shape_tensor(tensor); })
      .def("set_shape", [](Net& self, int tensor, nb::handle shape) { self->set_shape(tensor, shape_of(shape)); })
      .def("set_type", [](Net& self, int tensor, int type) { self->set_type(tensor, dtype_numbered(type)); })
      .def("set_on_host",
           [](Net& self, int tensor, bool is_on_host) { self->tensor(tensor).binding.is_on_host = is_on_host; })
      .def("set_range",
           [](Net& self, int tensor, const Reals& ends) {
             return self->set_range(tensor,
                                    ends.size() == 2 ? std::optional(ValueRange{ends[0], ends[1]}) : std::nullopt);
           })
      .def("allow_formats", [](Net& self, int tensor, std::uint32_t formats) { self->allow_formats(tensor, formats); });
}

void bind_tables(nb::module_& module) {
  module.def("enumerations", [](int era) {
    nb::dict all;
    for (const std::string& name : enumeration_names()) {
      nb::list members;
      for (const Enumerator& each : enumerators(name, era)) members.append(nb::make_tuple(each.name, each.number));
      all[name.c_str()] = members;
    }
    return all;
  });
  module.def("layer_classes", [] {
    nb::list all;
    for (const LayerClass& each : layer_classes()) {
      nb::list properties;
      for (const Property& one : each.properties)
        properties.append(nb::make_tuple(to_python(one.name), to_python(one.type), to_python(one.initial)));
      all.append(nb::make_tuple(to_python(each.name), to_python(each.kind), properties));
    }
    return all;
  });
  module.def("add_calls", [] {
    nb::list all;
    for (const AddCall& each : add_calls()) {
      nb::list parameters;
      for (const Parameter& one : each.parameters) {
        const Property* const target = one.type == "ITensor" ? nullptr : class_of(each.kind).find(one.name);
        parameters.append(nb::make_tuple(one.name, to_python(target != nullptr ? target->name : ""), one.initial));
      }
      all.append(nb::make_tuple(to_python(each.owner), to_python(each.name), to_python(each.kind), parameters));
    }
    return all;
  });
  module.def("gate_key", gate_key);
}

}  // namespace

void bind_tensorrt_network(nb::module_& module) {
  nb::class_<Net> network(module, "Network");
  bind_parsing(network);
  bind_layers(network);
  bind_tensors(network);
  bind_tables(module);
  module.def("network", [](int era, nb::handle flags, const Messages& messages) {
    return new Net{Definition(Definition::traits_for(era, names_of(flags)), messages.log())};
  });
  module.def("is_known_operator", is_known_operator);
}

}  // namespace ferrule::python
