// The registry, C++ plugins as Python sees them, and Python's as the core does.
#include "tensorrt.hpp"

namespace ferrule::python {
namespace {

using namespace tensorrt;

struct NativePlugin {
  std::shared_ptr<Plugin> plugin;
};

struct NativeCreator {
  std::shared_ptr<PluginCreator> creator;
};

nb::list to_list(const Fields& fields) {
  nb::list all;
  for (const Field& field : fields) {
    const nb::object bytes = field.bytes ? nb::object(to_bytes(*field.bytes)) : nb::none();
    all.append(nb::make_tuple(to_python(field.name), field.type, field.length, bytes));
  }
  return all;
}

/// Lists of (type, shape, greatest shape) for the inputs and for the outputs.
nb::tuple to_lists(const PluginPorts& ports) {
  std::array<nb::list, 2> sides;
  for (std::size_t i = 0; i < ports.types.size(); ++i) {
    sides[std::cmp_less(i, ports.inputs) ? 0 : 1].append(nb::make_tuple(
        data_type_number(ports.types[i].dtype), to_python(ports.types[i].shape), to_python(ports.most[i])));
  }
  return nb::make_tuple(sides[0], sides[1]);
}

/// It calls an adapter of ferrule.tensorrt._plugins, which has the same methods.
class ScriptPlugin final : public Plugin {
 public:
  explicit ScriptPlugin(nb::handle adapter) : adapter_(hold(adapter)) {
    const nb::object about = call(adapter.attr("traits"));
    traits = {.type = text_of(about[0]),
              .version = text_of(about[1]),
              .space = text_of(about[2]),
              .outputs = nb::cast<int>(about[3]),
              .sees_batch = true};
  }

  std::shared_ptr<Plugin> clone() override {
    std::shared_ptr<Plugin> copy;
    ask([&] { copy = plugin_of(method("clone")); });
    return copy;
  }
  std::vector<DType> output_dtypes(const std::vector<DType>& inputs) override {
    std::vector<int> numbers;
    for (const DType dtype : inputs) numbers.push_back(data_type_number(dtype));
    std::vector<DType> outputs;
    ask([&] {
      for (const nb::handle type : method("output_dtypes", numbers))
        outputs.push_back(dtype_numbered(nb::cast<int>(type)));
    });
    return outputs;
  }
  std::vector<PluginOutputShape> output_shapes(const std::vector<Shape>& inputs, int shape_inputs) override {
    std::vector<PluginOutputShape> outputs;
    ask([&] {
      nb::list shapes;
      for (const Shape& shape : inputs) shapes.append(to_python(shape));
      for (const nb::handle pair : method("output_shapes", shapes, shape_inputs))
        outputs.push_back({shape_of(pair[0]), nb::cast<Integers>(pair[1])});
    });
    return outputs;
  }
  bool supports(const PluginPorts& ports) override {
    bool answer = false;
    ask([&] { answer = nb::cast<bool>(method("supports", to_lists(ports))); });
    return answer;
  }
  void configure(const PluginPorts& ports) override {
    ask([&] { method("configure", to_lists(ports)); });
  }
  void initialise() override {
    ask([&] { method("initialise"); });
  }
  void terminate() override {
    if (Py_IsInitialized() == 0) return;
    const Locked locked;
    const nb::error_scope pending;
    try {
      method("terminate");
    } catch (nb::python_error& raised) {
      raised.discard_as_unraisable("a plugin's terminate");
    }
  }
  std::size_t workspace(const PluginPorts& ports) override {
    std::size_t bytes = 0;
    ask([&] { bytes = nb::cast<std::size_t>(method("workspace", to_lists(ports))); });
    return bytes;
  }
  int enqueue(const PluginPorts& ports, void** addresses, void* workspace, Stream stream) override {
    std::vector<std::uintptr_t> numbers;
    for (const void* address : std::span(addresses, ports.types.size())) numbers.push_back(address_of(address));
    int status = 0;
    ask([&] {
      status = nb::cast<int>(method("enqueue", to_lists(ports), numbers, address_of(workspace), address_of(stream)));
    });
    return status;
  }
  std::string serialise() override {
    std::string bytes;
    ask([&] { bytes = view_of(nb::cast<nb::bytes>(method("serialise"))); });
    return bytes;
  }
  void* object() const override { return nullptr; }

 private:
  void ask(const std::function<void()>& body) const { in_python(text("the plugin ", in_quotes(traits.type)), body); }
  template <class... Arguments>
  nb::object method(const char* name, const Arguments&... arguments) const {
    return call(adapter_->attr(name), arguments...);
  }

  Held adapter_;
};

class ScriptCreator final : public PluginCreator {
 public:
  explicit ScriptCreator(nb::handle given) : adapter(hold(given)) {}

  Fields field_names() override {
    Fields fields;
    in_python(name, [&] { fields = fields_of(call(adapter->attr("field_names"))); });
    return fields;
  }
  std::shared_ptr<Plugin> create(const std::string& layer, const Fields& fields) override {
    std::shared_ptr<Plugin> plugin;
    in_python(name, [&] { plugin = plugin_of(call(adapter->attr("create"), to_python(layer), to_list(fields))); });
    return plugin;
  }
  std::shared_ptr<Plugin> deserialise(const std::string& layer, std::string_view bytes) override {
    std::shared_ptr<Plugin> plugin;
    in_python(name, [&] { plugin = plugin_of(call(adapter->attr("deserialise"), to_python(layer), to_bytes(bytes))); });
    return plugin;
  }

  Held adapter;
};

nb::object shown(std::shared_ptr<Plugin> plugin) {
  return plugin ? nb::cast(NativePlugin{std::move(plugin)}) : nb::none();
}

void bind_native(nb::module_& module) {
  const nb::class_<StockLayer> stock(module, "StockLayer");
  nb::class_<NativePlugin>(module, "Plugin")
      .def("traits",
           [](const NativePlugin& self) {
             const Plugin::Traits& traits = self.plugin->traits;
             return nb::make_tuple(to_python(traits.type), to_python(traits.version), to_python(traits.space),
                                   traits.outputs);
           })
      .def("serialise", [](const NativePlugin& self) { return to_bytes(self.plugin->serialise()); });
  using Self = const NativeCreator&;
  nb::class_<NativeCreator>(module, "Creator")
      .def("traits",
           [](Self self) {
             const PluginCreator& creator = *self.creator;
             return nb::make_tuple(to_python(creator.name), to_python(creator.version), to_python(creator.space),
                                   creator.makes_v3);
           })
      .def("adapter",
           [](Self self) {
             const auto* const script = dynamic_cast<const ScriptCreator*>(self.creator.get());
             return script != nullptr ? *script->adapter : nb::none();
           })
      .def("remove", [](Self self) { return remove_creator(self.creator.get()); })
      .def("field_names", [](Self self) { return to_list(self.creator->field_names()); })
      .def("create", [](Self self, nb::handle layer,
                        nb::handle fields) { return shown(self.creator->create(text_of(layer), fields_of(fields))); })
      .def("deserialise", [](Self self, nb::handle layer, const nb::bytes& bytes) {
        return shown(self.creator->deserialise(text_of(layer), view_of(bytes)));
      });
}

}  // namespace

std::shared_ptr<Plugin> plugin_of(nb::handle plugin) {
  if (plugin.is_none()) return nullptr;
  return nb::isinstance<NativePlugin>(plugin) ? nb::cast<NativePlugin&>(plugin).plugin
                                              : std::make_shared<ScriptPlugin>(plugin);
}

Fields fields_of(nb::handle fields) {
  Fields all;
  for (const nb::handle given : fields) {
    Field& field = all.emplace_back(Field{text_of(given[0]), nb::cast<int>(given[1]), nb::cast<int>(given[2])});
    if (const nb::object bytes = given[3]; !bytes.is_none()) field.bytes = view_of(nb::cast<nb::bytes>(bytes));
  }
  return all;
}

void bind_tensorrt_plugins(nb::module_& module) {
  bind_native(module);
  module.def("creators", [] {
    std::vector<NativeCreator> all;
    for (const auto& creator : plugin_creators()) all.push_back({creator});
    return all;
  });
  module.def("find_creator", [](nb::handle name, nb::handle version, nb::handle space) {
    const auto found = best_match(plugin_creators(), text_of(name), text_of(version), text_of(space));
    return found ? nb::cast(NativeCreator{found}) : nb::none();
  });
  module.def("add_creator", [](nb::handle adapter, nb::handle name, nb::handle version, nb::handle space) {
    const auto creator = std::make_shared<ScriptCreator>(adapter);
    creator->name = text_of(name);
    creator->version = text_of(version);
    creator->space = text_of(space);
    return add_creator(creator);
  });
  module.def("load_library", [](nb::handle path) { return address_of(load_plugin_library(text_of(path))); });
  module.def("stock_plugin_names", stock_plugin_names);
  module.def("stock_layer", [](const std::string& name, nb::handle fields) {
    const StockLayer layer = stock_layer(name, fields_of(fields));
    return nb::make_tuple(layer, layer.outputs);
  });
  module.def("encode_fields", [](nb::handle fields) { return to_bytes(encode_fields(fields_of(fields))); });
  module.def("decode_fields", [](const nb::bytes& bytes) { return to_list(decode_fields(view_of(bytes))); });
  module.def("combine_extents", combine_extents);
}

}  // namespace ferrule::python
