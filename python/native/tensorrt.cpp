// ferrule._native.tensorrt: the classes behind ferrule.tensorrt. Tensors, layers and bindings go by number.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "base/fork.hpp"
#include "bindings.hpp"
#include "core/definition.hpp"
#include "core/layers.hpp"
#include "core/properties.hpp"
#include "core/session.hpp"
#include "ferrule/caffe.hpp"

namespace ferrule::python {
namespace {

using namespace tensorrt;

/// Lines wait here until Python hands them to the script's logger, so that no engine holds a Python object.
struct Mailbox {
  static constexpr std::size_t most_lines = 256;
  Mutex mutex;
  std::vector<std::pair<Severity, std::string>> lines;
};

struct Messages {
  std::shared_ptr<Mailbox> box = std::make_shared<Mailbox>();

  Log log() const {
    return [to = box](Severity severity, std::string_view line) {
      const std::scoped_lock lock(to->mutex);
      if (to->lines.size() < Mailbox::most_lines) to->lines.emplace_back(severity, line);
    };
  }

  nb::list take() const {
    std::unique_lock lock(box->mutex);
    const auto lines = std::exchange(box->lines, {});
    lock.unlock();
    nb::list taken;
    for (const auto& [severity, line] : lines)
      taken.append(nb::make_tuple(severity == Severity::warning, to_python(line)));
    return taken;
  }
};

/// A second thread is refused while the first works without the interpreter lock.
template <class T>
struct Exclusive {
  T value;
  bool is_busy = false;

  T* operator->() {
    if (!is_busy) return &value;
    refuse(ErrorCode::invalid_argument, "the object is in use by another thread", "give each thread its own");
  }

  template <class Body>
  auto work(const Body& body) {
    operator->();
    is_busy = true;
    const auto release = [](bool* flag) { *flag = false; };
    const std::unique_ptr<bool, decltype(release)> turn(&is_busy, release);
    return unlocked([&] { return body(value); });
  }
};

using Net = Exclusive<Definition>;

/// Its calls take turns. They wait without the interpreter lock, which an output allocator needs.
struct Run {
  Session session;
  Turns turns;

  template <class Body>
  auto work(const Body& body) {
    return unlocked([&] {
      const std::scoped_lock turn(turns);
      return body(session);
    });
  }
  template <class Method, class... Arguments>
  auto operator()(Method method, const Arguments&... arguments) {
    return work([&](Session& held) { return std::invoke(method, held, arguments...); });
  }
};

struct SharedPlan {
  std::shared_ptr<Plan> plan;
};

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
void* pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

nb::tuple described(const TensorType& type) {
  return nb::make_tuple(to_python(to_string(type.dtype)), to_python(type.shape));
}

BuildSettings build_settings(const nb::kwargs& given) {
  const auto flag = [&](const char* name) { return nb::cast<bool>(given[name]); };
  BuildSettings settings{.fp16 = flag("fp16"),
                         .int8 = flag("int8"),
                         .tf32 = flag("tf32"),
                         .wants_dla = flag("dla"),
                         .gpu_fallback = flag("gpu_fallback"),
                         .max_batch = nb::cast<std::int64_t>(given["max_batch"]),
                         .optimisation_level = nb::cast<int>(given["level"]),
                         .progress = check_signals};
  for (const nb::handle listed : nb::object(given["profiles"])) {
    Profile& profile = settings.profiles.emplace_back();
    for (const auto [name, shapes] : nb::cast<nb::dict>(listed)) {
      profile[text_of(name)] = {shape_of(shapes[0]), shape_of(shapes[1]), shape_of(shapes[2])};
    }
  }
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
      .def("build", [](Net& self, const nb::kwargs& given) {
        const BuildSettings settings = build_settings(given);
        return SharedPlan{self.work([&](Definition& definition) { return definition.build(settings); })};
      });
}

void bind_editing(nb::class_<Net>& network) {
  network.def("is_implicit", [](Net& self) { return self->is_implicit(); })
      .def("inputs", [](Net& self) { return self->inputs(); })
      .def("outputs", [](Net& self) { return self->outputs(); })
      .def("input", [](Net& self, int index) { return self->element(self->inputs(), index, "input"); })
      .def("output", [](Net& self, int index) { return self->element(self->outputs(), index, "output"); })
      .def("layer_count", [](Net& self) { return self->layer_count(); })
      .def("add_input",
           [](Net& self, nb::handle name, const std::string& dtype, nb::handle shape) {
             return self->add_input(text_of(name), dtype_named(dtype), shape_of(shape));
           })
      .def("add_layer", [](Net& self, const std::string& kind,
                           const std::vector<int>& inputs) { return self->add_layer(kind, inputs); })
      .def("add_plugin",
           [](Net& self, const std::string& name, const std::vector<int>& inputs, const nb::dict& fields, int outputs) {
             LayerAttributes attributes;
             for (const auto [key, value] : fields) attributes[text_of(key)] = nb::cast<std::vector<double>>(value);
             return self->add_plugin(name, inputs, attributes, outputs);
           })
      .def("set_numbers", [](Net& self, int layer, const std::string& key,
                             const std::vector<double>& values) { self->set(layer, key, values); })
      .def("numbers", [](Net& self, int layer, const std::string& key) { return self->numbers(layer, key); })
      .def("set_output_type",
           [](Net& self, int layer, int output, const std::string& dtype) {
             self->set_output_type(layer, output, dtype_named(dtype));
           })
      .def("set_weights", [](Net& self, int layer, const std::string& key,
                             nb::handle array) { self->set(layer, key, tensor_of(array, key)); })
      .def("set_input",
           [](Net& self, int layer, int position, int tensor) { self->set_input(layer, position, tensor); })
      .def("layer",
           [](Net& self, int index) {
             const DefinedLayer& layer = self->layer(index);
             return nb::make_tuple(layer.kind, type_number(layer.kind), to_python(layer.name), layer.inputs,
                                   layer.outputs);
           })
      .def("name_layer", [](Net& self, int layer, nb::handle name) { self->layer(layer).name = text_of(name); })
      .def("keep_fp32", [](Net& self, int layer, bool keeps) { self->layer(layer).keeps_fp32 = keeps; })
      .def("mark_output", [](Net& self, int tensor) { self->mark_output(tensor); })
      .def("unmark_output", [](Net& self, int tensor) { self->unmark_output(tensor); })
      .def("tensor_name", [](Net& self, int tensor) { return to_python(self->tensor(tensor).name); })
      .def("name_tensor", [](Net& self, int tensor, nb::handle name) { self->tensor(tensor).name = text_of(name); })
      .def("type", [](Net& self, int tensor) { return described(self->type(tensor)); })
      .def("set_shape", [](Net& self, int tensor, nb::handle shape) { self->set_shape(tensor, shape_of(shape)); })
      .def("set_type",
           [](Net& self, int tensor, const std::string& dtype) { self->set_type(tensor, dtype_named(dtype)); })
      .def("allow_formats", [](Net& self, int tensor, std::uint32_t formats) { self->allow_formats(tensor, formats); });
}

void bind_plan(nb::module_& module) {
  nb::class_<SharedPlan>(module, "Plan")
      .def("to_bytes",
           [](const SharedPlan& self) {
             const std::string bytes = unlocked([&] { return self.plan->engine().save_bytes(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("summary",
           [](const SharedPlan& self) {
             const Plan& plan = *self.plan;
             return nb::make_tuple(plan.bindings().size(), plan.profile_count(), plan.interface().max_batch,
                                   plan.engine().info().layers);
           })
      .def("index_of", [](const SharedPlan& self, nb::handle name) { return self.plan->index_of(text_of(name)); })
      .def("binding",
           [](const SharedPlan& self, int index) {
             const Binding& binding = self.plan->binding(index);
             return nb::make_tuple(to_python(self.plan->binding_name(index)), binding.is_input,
                                   described(binding.type));
           })
      .def("profile_shape", [](const SharedPlan& self, int index, int profile,
                               int which) { return to_python(self.plan->profile_shape(index, profile, which)); })
      .def("session", [](const SharedPlan& self) { return new Run{Session(self.plan)}; });
  module.def("load", [](const nb::bytes& bytes, const Messages& messages) {
    const std::string_view content = view_of(bytes);
    return SharedPlan{unlocked([&] { return Plan::load(content, default_device(), messages.log()); })};
  });
}

void bind_session(nb::module_& module) {
  nb::class_<Run>(module, "Session")
      .def("select_profile", [](Run& self, int profile) { self(&Session::select_profile, profile); })
      .def("set_shape",
           [](Run& self, int index, nb::handle shape) { self(&Session::set_shape, index, shape_of(shape)); })
      .def("shape", [](Run& self, int index) { return to_python(self(&Session::shape, index)); })
      .def("open_inputs", [](Run& self) { return self(&Session::open_inputs); })
      .def("set_address",
           [](Run& self, int index, std::uintptr_t address) { self(&Session::set_address, index, pointer(address)); })
      .def("address",
           [](Run& self, int index) { return reinterpret_cast<std::uintptr_t>(self(&Session::address, index)); })
      // The caller keeps `allocate` alive.
      .def("set_allocator",
           [](Run& self, int index, nb::handle allocate) {
             self(&Session::set_allocator, index,
                  [allocate](const Shape& shape, std::size_t bytes, void* current, Stream stream) {
                    const Locked locked;
                    return pointer_of(call(allocate, to_python(shape), bytes, reinterpret_cast<std::uintptr_t>(current),
                                           reinterpret_cast<std::uintptr_t>(stream)));
                  });
           })
      // The addresses are set here, so that another thread's cannot come between them and the run.
      .def(
          "run",
          [](Run& self, const std::optional<std::vector<std::uintptr_t>>& addresses, std::optional<std::int64_t> batch,
             std::uintptr_t stream, std::uintptr_t event, bool waits) {
            self.work([&](Session& session) {
              if (addresses) {
                std::vector<void*> pointers;
                for (const std::uintptr_t address : *addresses) pointers.push_back(pointer(address));
                session.set_addresses(pointers.data(), pointers.size());
              }
              session.enqueue(batch, pointer(stream));
              session.record(pointer(event), pointer(stream));
              if (waits) session.synchronise();
            });
          },
          nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("profile_steps", [](Run& self) {
        nb::list steps;
        for (const StepTime& time : self.work([](Session& session) { return session.profile_steps(); })) {
          steps.append(nb::make_tuple(to_python(time.step.name), time.milliseconds));
        }
        return steps;
      });
}

}  // namespace

void bind_tensorrt(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("tensorrt");
  nb::class_<Messages>(module, "Messages").def(nb::init<>()).def("take", &Messages::take);
  nb::class_<Net> network(module, "Network");
  bind_parsing(network);
  bind_editing(network);
  module.def("network", [](int batch, bool narrows_int64, const Messages& messages) {
    return new Net{Definition(static_cast<Definition::Batch>(batch), narrows_int64, messages.log())};
  });
  module.def("properties_of", [](const std::string& kind) { return properties_of(kind); });
  module.def("read_caffe_mean", [](nb::handle path) { return to_numpy(read_caffe_mean(text_of(path))); });
  bind_plan(module);
  bind_session(module);
}

}  // namespace ferrule::python
