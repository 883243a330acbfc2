// ferrule._native.tensorrt: plans, their contexts and their refitters.
#include "tensorrt.hpp"

#include <utility>

#include "core/inspector.hpp"
#include "core/refitter.hpp"
#include "core/session.hpp"
#include "ferrule/caffe.hpp"

namespace ferrule::python {

using namespace tensorrt;

struct Messages::Box {
  static constexpr std::size_t most_lines = 256;
  Mutex mutex;
  std::vector<std::pair<Severity, std::string>> lines;
};

namespace {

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

struct Steps {
  std::shared_ptr<Plan> plan;
  std::vector<StepInfo> all;
};

void* pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

void bind_plan(nb::module_& module) {
  using Self = const SharedPlan&;
  nb::class_<SharedPlan>(module, "Plan")
      .def("to_bytes", [](Self self) { return to_bytes(unlocked([&] { return self.plan->engine().save_bytes(); })); })
      .def("summary",
           [](Self self) {
             const Plan& plan = *self.plan;
             return nb::make_tuple(plan.bindings().size(), plan.profile_count(), plan.interface().max_batch,
                                   to_python(plan.interface().name));
           })
      .def("is_refittable", [](Self self) { return !self.plan->engine().info().refittable_weights.empty(); })
      .def("weight_bytes", [](Self self) { return unlocked([&] { return self.plan->engine().plan().weight_bytes; }); })
      .def("index_of", [](Self self, nb::handle name) { return self.plan->index_of(text_of(name)); })
      .def("binding",
           [](Self self, int index) {
             const Binding& binding = self.plan->binding(index);
             return nb::make_tuple(to_python(self.plan->binding_name(index)), binding.is_input, described(binding.type),
                                   binding.is_shape, binding.is_on_host);
           })
      .def("profile_shape", [](Self self, int index, int profile,
                               int which) { return to_python(self.plan->profile_shape(index, profile, which)); })
      .def("profile_values", [](Self self, int index, int profile,
                                int which) { return self.plan->profile_values(index, profile, which); })
      .def(
          "steps",
          [](Self self, Run* run) {
            const std::int64_t batch = std::max<std::int64_t>(self.plan->interface().max_batch, 1);
            const Shapes shapes = run != nullptr ? (*run)(&Session::inner_shapes, batch) : Shapes();
            return Steps{self.plan, unlocked([&] { return steps_of(*self.plan, shapes); })};
          },
          nb::arg().none())
      .def("refitter", [](Self self) { return Refitter(self.plan); })
      .def("session", [](Self self) { return unlocked([&] { return new Run{Session(self.plan), {}}; }); });
  nb::class_<Steps>(module, "Steps")
      .def("__len__", [](const Steps& self) { return self.all.size(); })
      .def("one", [](const Steps& self, int index,
                     bool as_json) { return to_python(describe_layer(self.all, index, as_json)); })
      .def("all",
           [](const Steps& self, bool as_json) { return to_python(describe_engine(*self.plan, self.all, as_json)); });
  module.def(
      "load",
      [](const nb::bytes& bytes, const Messages& messages, nb::handle allocate) {
        const std::string_view content = view_of(bytes);
        const LoadOptions options{
            .device = default_device(), .log = messages.log(), .allocator = allocator_of(allocate)};
        return SharedPlan{unlocked([&] { return Plan::load(content, options); })};
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

void bind_refitter(nb::module_& module) {
  nb::class_<Refitter>(module, "Refitter")
      .def("entries",
           [](const Refitter& self) {
             nb::list entries;
             for (const Refitter::Entry& entry : self.entries())
               entries.append(
                   nb::make_tuple(to_python(entry.name), to_python(entry.layer), entry.role, described(entry.type)));
             return entries;
           })
      .def("name_of", [](const Refitter& self, nb::handle layer,
                         int role) { return to_python(self.find(text_of(layer), role).name); })
      .def("set",
           [](Refitter& self, nb::handle name, nb::handle address, int type, std::int64_t count, bool is_on_host) {
             self.set(self.find(text_of(name)),
                      weights_at(pointer_of(address), type, count, is_on_host ? Memory::host : self.memory()));
           })
      .def("unset", [](Refitter& self, nb::handle name) { self.unset(text_of(name)); })
      .def("get",
           [](const Refitter& self, nb::handle name) {
             const Tensor values = self.get(text_of(name));
             return values ? to_numpy(copy_of(values)) : nb::none();
           })
      .def("set_from", [](Refitter& self, nb::handle path,
                          const nb::bytes& bytes) { self.set_from({text_of(path), view_of(bytes)}); })
      .def("refit", [](const Refitter& self) {
        Refitter snapshot = self;
        unlocked([&] { snapshot.refit(); });
      });
}

void bind_session(nb::module_& module) {
  nb::class_<Run>(module, "Session")
      .def("select_profile", [](Run& self, int profile) { self(&Session::select_profile, profile); })
      .def("set_shape",
           [](Run& self, int index, nb::handle shape) { self(&Session::set_shape, index, shape_of(shape)); })
      .def("shape", [](Run& self, int index) { return to_python(self(&Session::shape, index)); })
      .def("most_bytes", [](Run& self, int index) { return self(&Session::most_bytes, index); })
      .def("set_values",
           [](Run& self, int index, const Integers& values) { self(&Session::set_values, index, values); })
      .def("values", [](Run& self, int index) { return self(&Session::values, index); })
      .def("synchronise", [](Run& self) { self(&Session::synchronise); })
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

Messages::Messages() : box(std::make_shared<Box>()) {}

Log Messages::log() const {
  return [to = box](Severity severity, std::string_view line) {
    const std::scoped_lock lock(to->mutex);
    if (to->lines.size() < Box::most_lines) to->lines.emplace_back(severity, line);
  };
}

nb::list Messages::take() const {
  std::unique_lock lock(box->mutex);
  const auto lines = std::exchange(box->lines, {});
  lock.unlock();
  nb::list taken;
  for (const auto& [severity, line] : lines)
    taken.append(nb::make_tuple(severity == Severity::warning, to_python(line)));
  return taken;
}

Held hold(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](const nb::object* held) {
            if (Py_IsInitialized() == 0) return;
            const Locked locked;
            delete held;
          }};
}

void in_python(std::string_view what, const std::function<void()>& body) {
  const Locked locked;
  try {
    body();
  } catch (nb::python_error& raised) {
    if (raised.matches(PyExc_Exception))
      refuse(ErrorCode::invalid_argument, text(what, " raised an exception"), raised.what());
    raised.restore();
    refuse(ErrorCode::cancelled, text(what, " was interrupted"), "");
  } catch (const nb::cast_error&) {
    refuse(ErrorCode::invalid_argument, text(what, " gave a result of the wrong type"),
           "see TensorRT's manual for that method");
  }
}

nb::tuple described(const TensorType& type) {
  return nb::make_tuple(data_type_number(type.dtype), to_python(type.shape));
}

DeviceAllocator allocator_of(nb::handle allocate) {
  if (allocate.is_none()) return {};
  return [function = hold(allocate)](std::size_t bytes) {
    std::shared_ptr<void> memory;
    in_python("the GPU allocator", [&] {
      const nb::object loan = call(*function, bytes);
      if (!loan.is_none()) memory = {hold(loan), pointer_of(loan.attr("address"))};
    });
    return memory;
  };
}

void bind_tensorrt(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("tensorrt");
  nb::class_<Messages>(module, "Messages").def(nb::init<>()).def("take", &Messages::take);
  module.def("read_caffe_mean", [](nb::handle path) { return to_numpy(read_caffe_mean(text_of(path))); });
  bind_session(module);
  bind_refitter(module);
  bind_plan(module);
  bind_tensorrt_network(module);
  bind_tensorrt_plugins(module);
}

}  // namespace ferrule::python
