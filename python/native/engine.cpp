#include "engine.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace ferrule::python {
namespace {

constexpr std::array<std::string_view, 3> precision_names = {"fp32", "tf32", "fp16"};

std::optional<Precision> precision_of(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  const std::string name = text_of(given);
  const auto* found = std::ranges::find(precision_names, name);
  if (found != precision_names.end()) return static_cast<Precision>(found - precision_names.begin());
  fail(ErrorCode::invalid_argument, join("there is no precision ", quote(name)), "use fp32, tf32 or fp16");
}

std::optional<Stream> stream_of(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  return reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(stream));
}

/// Python's own numbers are float64 and int64, so a host array may change its width, but not its kind.
bool is_convertible(const Tensor& tensor, DType to) {
  const DType from = tensor.dtype();
  if (from == to || tensor.memory() != Memory::host) return false;
  return (is_float(from) && is_float(to)) || (is_integer(from) && is_integer(to));
}

Tensor converted(const Tensor& tensor, DType to, const std::string& name) {
  Tensor result = tensor.as(to);
  if (is_float(to) || read_reals(result) == read_reals(tensor)) return result;
  fail(ErrorCode::invalid_type, join("input ", quote(name), " has values that do not fit in ", to),
       join("give it ", to, " values"));
}

LoadOptions load_options(const nb::kwargs& given) {
  const nb::object seed = given.get("seed", nb::none());
  return {.device = text_of(given["device"]),
          .threads = nb::cast<int>(given["threads"]),
          .memory_limit = nb::cast<std::int64_t>(given["memory_limit"]),
          .log = log_line,
          .seed = seed.is_none() ? std::nullopt : std::optional(nb::cast<std::uint64_t>(seed))};
}

BuildOptions build_options(const nb::kwargs& given) {
  const LoadOptions device = load_options(given);
  BuildOptions options{.device = device.device,
                       .precision = precision_of(given["precision"]),
                       .shapes = shapes_of(nb::cast<nb::dict>(given["shapes"])),
                       .threads = device.threads,
                       .effort = nb::cast<int>(given["effort"]),
                       .memory_limit = device.memory_limit,
                       .keep_fp32 = texts_of(given["keep_fp32"]),
                       .log = log_line,
                       .progress = check_signals,
                       .seed = device.seed};
  for (const auto [key, value] : nb::cast<nb::dict>(given["metadata"])) options.metadata[text_of(key)] = text_of(value);
  for (const nb::handle sample : nb::object(given["check_inputs"])) {
    Tensors& tensors = options.check_inputs.emplace_back();
    for (const auto [name, array] : nb::cast<nb::dict>(sample))
      tensors[text_of(name)] = tensor_of(array, text_of(name));
  }
  return options;
}

BoundEngine build_engine(nb::handle source, const nb::kwargs& given) {
  const BuildOptions options = build_options(given);
  if (nb::isinstance<Network>(source)) {
    const auto network = nb::cast<Network>(source);
    return unlocked([&] { return BoundEngine(build(network, options)); });
  }
  const Engine engine = nb::cast<const BoundEngine&>(source).engine();
  return unlocked([&] { return BoundEngine(build(engine, options)); });
}

BoundEngine load_engine(nb::handle source, const nb::kwargs& given) {
  const LoadOptions options = load_options(given);
  if (nb::isinstance<nb::bytes>(source)) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    const std::string_view content(bytes.c_str(), bytes.size());
    return unlocked([&] { return BoundEngine(Engine::load_bytes(content, options)); });
  }
  const std::string path = text_of(source);
  return unlocked([&] { return BoundEngine(Engine::load(path, options)); });
}

nb::dict info_of(const BoundEngine& bound) {
  const EngineInfo info = bound.engine().info();
  nb::dict shapes;
  for (const auto& [name, shape] : info.shapes) shapes[to_python(name)] = to_python(shape);
  nb::dict dict;
  dict["source"] = to_python(info.source);
  dict["device"] = to_python(info.device);
  dict["device_name"] = to_python(info.device_name);
  dict["precision"] = to_python(precision_names.at(static_cast<std::size_t>(info.precision)));
  dict["layers"] = info.layers;
  dict["has_random_weights"] = info.has_random_weights;
  dict["shapes"] = shapes;
  dict["tuned_for"] = to_python(info.tuned_for);
  dict["kept_fp32"] = to_python(info.kept_fp32);
  dict["metadata"] = to_python(info.metadata);
  return dict;
}

}  // namespace

bool check_signals(const Progress& /*progress*/) {
  const nb::gil_scoped_acquire locked;
  return PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0;
}

BoundEngine::BoundEngine(Engine engine) : engine_(std::move(engine)) {
  constexpr std::string_view gpu_prefix = "cuda:";
  const std::string device = engine_.info().device;
  if (device.starts_with(gpu_prefix)) gpu_ = std::stoi(device.substr(gpu_prefix.size()));
  for (const TensorInfo& input : engine_.inputs()) input_types_[input.name] = input.type.dtype;
  for (const TensorInfo& output : engine_.outputs()) output_names_.push_back(output.name);
}

Tensors BoundEngine::take_inputs(const nb::dict& arrays) {
  Tensors tensors;
  for (const auto [key, array] : arrays) {
    const std::string name = text_of(key);
    Tensor& tensor = tensors[name] = tensor_of(array, name, Use::read, gpu_);
    const auto wanted = name.empty() && input_types_.size() == 1 ? input_types_.begin() : input_types_.find(name);
    if (wanted == input_types_.end() || !is_convertible(tensor, wanted->second)) continue;
    if (!std::exchange(has_noted_conversion_, true)) {
      log_line(Severity::note,
               join("input ", quote(wanted->first), " is converted from ", tensor.dtype(), " to ", wanted->second));
    }
    tensor = converted(tensor, wanted->second, wanted->first);
  }
  return tensors;
}

nb::dict BoundEngine::run(const nb::dict& inputs) {
  const Tensors given = take_inputs(inputs);
  const Tensors results = unlocked([&] { return engine_.run(given); });
  nb::dict arrays;
  for (const std::string& name : output_names_) arrays[to_python(name)] = to_numpy(results.at(name));
  return arrays;
}

nb::dict BoundEngine::launch(const nb::dict& inputs, nb::handle stream) {
  const Tensors given = take_inputs(inputs);
  Tensors results;
  if (const std::optional<Stream> on = stream_of(stream)) {
    with_context([&](Context& context) { results = context.launch(given, on); });
  } else {
    results = unlocked([&] { return engine_.run(given); });
  }
  nb::dict arrays;
  for (const std::string& name : output_names_) arrays[to_python(name)] = to_dlpack(results.at(name), gpu_.value_or(0));
  return arrays;
}

void BoundEngine::enqueue(const nb::dict& inputs, const nb::dict& outputs, nb::handle stream) {
  const Tensors given = take_inputs(inputs);
  Tensors targets;
  for (const auto [name, array] : outputs) targets[text_of(name)] = tensor_of(array, text_of(name), Use::write, gpu_);
  const std::optional<Stream> on = stream_of(stream);
  with_context([&](Context& context) {
    context.enqueue(given, targets, on);
    if (!on) context.synchronise();
  });
}

void BoundEngine::synchronise() {
  std::vector<Context> taken = std::exchange(idle_, {});
  unlocked([&] { std::ranges::for_each(taken, &Context::synchronise); });
  idle_.insert(idle_.end(), taken.begin(), taken.end());
}

void BoundEngine::with_context(const std::function<void(Context&)>& body) {
  if (idle_.empty()) idle_.push_back(engine_.context());
  Context context = std::move(idle_.back());
  idle_.pop_back();
  unlocked([&] { body(context); });
  idle_.push_back(std::move(context));
}

void bind_engine(nb::module_& module) {
  nb::class_<BoundEngine>(module, "Engine")
      .def("run", &BoundEngine::run)
      .def("launch", &BoundEngine::launch, nb::arg(), nb::arg().none())
      .def("enqueue", &BoundEngine::enqueue, nb::arg(), nb::arg(), nb::arg().none())
      .def("synchronise", &BoundEngine::synchronise)
      .def("info", info_of)
      .def("inputs", [](const BoundEngine& bound) { return to_python(bound.engine().inputs()); })
      .def("outputs", [](const BoundEngine& bound) { return to_python(bound.engine().outputs()); })
      .def("outputs_for",
           [](const BoundEngine& bound, const nb::dict& given) {
             const Shapes shapes = shapes_of(given);
             return to_python(unlocked([&] { return bound.engine().outputs(shapes); }));
           })
      .def("save",
           [](const BoundEngine& bound, nb::handle given) {
             const std::string path = text_of(given);
             unlocked([&] { bound.engine().save(path); });
           })
      .def("to_bytes", [](const BoundEngine& bound) {
        const std::string bytes = unlocked([&] { return bound.engine().save_bytes(); });
        return nb::bytes(bytes.data(), bytes.size());
      });
  module.def("build", build_engine);
  module.def("load", load_engine);
}

}  // namespace ferrule::python
