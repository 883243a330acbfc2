#include "engine.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "api/access.hpp"
#include "backends/cuda/backend.hpp"
#include "call.hpp"
#include "ferrule/detection_check.hpp"

namespace ferrule::python {
namespace {

std::optional<Precision> precision_of(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  return precision_named(text_of(given));
}

LoadOptions load_options(const nb::kwargs& given) {
  const nb::object seed = given.get("seed", nb::none());
  return {.device = text_of(given["device"]),
          .threads = nb::cast<int>(given["threads"]),
          .memory_limit = nb::cast<std::int64_t>(given["memory_limit"]),
          .log = log_line,
          .seed = seed.is_none() ? std::nullopt : std::optional(nb::cast<std::uint64_t>(seed))};
}

std::vector<Tensors> samples_of(nb::handle given) {
  std::vector<Tensors> samples;
  for (const nb::handle sample : given) {
    Tensors& tensors = samples.emplace_back();
    for (const auto [name, array] : nb::cast<nb::dict>(sample))
      tensors[text_of(name)] = tensor_of(array, text_of(name));
  }
  return samples;
}

/// What `callback` raises stays set, as a signal handler's exception does. It must outlive the result.
ProgressCallback progress_of(nb::handle callback) {
  return [callback](const Progress& progress) {
    if (!check_signals(progress)) return false;
    const Locked locked;
    try {
      call(callback, to_python(progress.activity), progress.done, progress.total);
    } catch (nb::python_error& error) {
      error.restore();
      return false;
    }
    return true;
  };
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
                       .check_inputs = samples_of(given["check_inputs"]),
                       .log = log_line,
                       .progress = progress_of(given["progress"]),
                       .seed = device.seed,
                       .calibrate = samples_of(given["calibrate"]),
                       .keep_float = texts_of(given["keep_float"]),
                       .random_ranges = nb::cast<bool>(given["random_ranges"])};
  options.refittable = nb::cast<bool>(given["refittable"]);
  for (const nb::handle more : nb::object(given["more_shapes"]))
    options.more_shapes.push_back(shapes_of(nb::cast<nb::dict>(more)));
  for (const auto [key, value] : nb::cast<nb::dict>(given["metadata"])) options.metadata[text_of(key)] = text_of(value);
  for (const auto [name, ends] : nb::cast<nb::dict>(given["ranges"]))
    options.ranges[text_of(name)] = {nb::cast<double>(ends[0]), nb::cast<double>(ends[1])};
  if (const nb::object bound = given["max_error"]; !bound.is_none()) options.max_error = nb::cast<double>(bound);
  return options;
}

BoundEngine build_engine(nb::handle source, const nb::kwargs& given) {
  BuildOptions options = build_options(given);
  if (nb::isinstance<Network>(source)) {
    const auto network = nb::cast<Network>(source);
    return BoundEngine(unlocked([&] {
      const auto check = options.calibrate.empty() ? std::nullopt : vision::check_detections(network, options);
      if (check) options.task_error = check->error;
      return build(network, options);
    }));
  }
  const Engine engine = nb::cast<const BoundEngine&>(source).engine();
  return BoundEngine(unlocked([&] { return build(engine, options); }));
}

BoundEngine load_engine(nb::handle source, const nb::kwargs& given) {
  const LoadOptions options = load_options(given);
  if (nb::isinstance<nb::bytes>(source)) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    const std::string_view content(bytes.c_str(), bytes.size());
    return BoundEngine(unlocked([&] { return Engine::load_bytes(content, options); }));
  }
  const std::string path = text_of(source);
  return BoundEngine(unlocked([&] { return Engine::load(path, options); }));
}

BoundEngine refit(const BoundEngine& bound, const nb::dict& given) {
  Tensors weights;
  for (const auto [key, array] : given) weights[text_of(key)] = tensor_of(array, text_of(key));
  return BoundEngine(unlocked([&] { return bound.engine().refit(weights); }));
}

/// In the order of the fields of Python's Quantisation.
nb::tuple to_tuple(const QuantisationReport& report) {
  nb::dict errors;
  for (const auto& [name, error] : report.errors) errors[to_python(name)] = error;
  nb::dict widened;
  for (const auto& [layer, error] : report.widened) widened[to_python(layer)] = error;
  nb::dict ranges;
  for (const auto& [name, range] : report.ranges) ranges[to_python(name)] = nb::make_tuple(range.low, range.high);
  return nb::make_tuple(report.quantised_layers, report.calibration_samples, report.held_out_samples, report.max_error,
                        errors, widened, ranges);
}

nb::dict info_of(const BoundEngine& bound) {
  const EngineInfo info = bound.engine().info();
  nb::dict shapes;
  for (const auto& [name, shape] : info.shapes) shapes[to_python(name)] = to_python(shape);
  nb::dict dict;
  dict["source"] = to_python(info.source);
  dict["device"] = to_python(info.device);
  dict["device_name"] = to_python(info.device_name);
  dict["precision"] = to_python(to_string(info.precision));
  dict["layers"] = info.layers;
  dict["has_random_weights"] = info.has_random_weights;
  dict["shapes"] = shapes;
  dict["tuned_for"] = to_python(info.tuned_for);
  dict["kept_fp32"] = to_python(info.kept_fp32);
  dict["metadata"] = to_python(info.metadata);
  dict["refittable_weights"] = to_python(info.refittable_weights);
  dict["quantisation"] = info.quantisation ? nb::object(to_tuple(*info.quantisation)) : nb::none();
  return dict;
}

}  // namespace

bool check_signals(const Progress& /*progress*/) {
  const Locked locked;
  return PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0;
}

BoundEngine::BoundEngine(Engine engine)
    : engine_(std::move(engine)), runtime_(Access::runtime(engine_)), device_(cuda::device_of(runtime_->backend())) {
  if (device_) gpu_ = device_->properties().ordinal;
  for (std::size_t i = 0; i < rules().visible_inputs().size(); ++i)
    input_numbers_[to_python(rules().inputs[i].name)] = i;
  for (const std::string& name : rules().declared) positions_.push_back(rules().find(name));
  for (const Port& output : runtime_->blueprint().graph.outputs()) output_names_.push_back(to_python(output.name));
}

void BoundEngine::arrange(const nb::tuple& arrays, Arrays& arranged) const {
  if (arrays.size() > 0 && positions_.empty() && !rules().unused.empty()) {
    fail(ErrorCode::invalid_argument,
         join("the engine's file does not say where the unused inputs ", quote_all(rules().unused),
              " come in the order"),
         "pass the inputs by name, or build the engine from the model again");
  }
  if (arrays.size() > positions_.size()) {
    fail(ErrorCode::invalid_argument, join("there are too many inputs: ", arrays.size()),
         join("the engine takes ", positions_.size()));
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (const std::optional<std::size_t> number = positions_[i]) arranged[*number] = arrays[i];
  }
}

void BoundEngine::arrange(const nb::dict& named, Arrays& arranged) const {
  for (const auto [name, array] : named) {
    PyObject* known = PyDict_GetItem(input_numbers_.ptr(), name.ptr());
    const std::optional<std::size_t> number =
        known != nullptr ? nb::cast<std::size_t>(nb::handle(known)) : rules().find(text_of(name));
    if (!number) continue;
    if (arranged[*number].is_valid()) {
      fail(ErrorCode::invalid_argument, join("input ", quote(rules().inputs[*number].name), " is given twice"),
           "pass it either by position or by name");
    }
    arranged[*number] = nb::borrow(array);
  }
}

nb::object BoundEngine::call(const nb::tuple& arrays, const nb::dict& named) {
  Arrays inputs(rules().visible_inputs().size());
  arrange(arrays, inputs);
  arrange(named, inputs);
  const auto missing = std::ranges::find(inputs, false, &nb::object::is_valid);
  if (missing != inputs.end() && arrays.size() > 0 && positions_.size() > inputs.size()) {
    fail(ErrorCode::invalid_argument,
         join("input ", quote(rules().inputs[missing - inputs.begin()].name), " is missing"),
         join("the model's order is ", quote_all(rules().declared), "; pass None for ", quote_all(rules().unused),
              ", which the outputs do not need, or pass the inputs by name"));
  }
  const Arrays results = Call(*this, std::move(inputs), nb::none(), nb::none()).run();
  if (results.size() == 1) return results.front();
  nb::list list;
  for (const nb::object& result : results) list.append(result);
  return nb::tuple(list);
}

nb::object BoundEngine::run(const nb::dict& inputs, nb::handle outputs, nb::handle stream) {
  Arrays arranged(rules().visible_inputs().size());
  arrange(inputs, arranged);
  Call call(*this, std::move(arranged), outputs, stream);
  if (!outputs.is_none()) {
    call.run_in_place();
    return nb::borrow(outputs);
  }
  const Arrays results = call.run();
  nb::dict by_name;
  for (std::size_t i = 0; i < results.size(); ++i) by_name[output_names_[i]] = results[i];
  return by_name;
}

Tensors BoundEngine::tensors_of(const nb::dict& inputs) {
  Arrays arranged(rules().visible_inputs().size());
  arrange(inputs, arranged);
  return Call(*this, std::move(arranged), nb::none(), nb::none()).host_inputs();
}

/// A run that returned early may be that of a worker which another thread has now.
void BoundEngine::synchronise() {
  unlocked([workers = workers_] {
    for (const std::shared_ptr<Worker>& worker : workers) {
      const std::scoped_lock turn(worker->turn);
      guarded([&] { worker->runner.synchronise(); });
    }
  });
  loans_.return_finished();
}

std::shared_ptr<BoundEngine::Worker> BoundEngine::idle_worker() {
  const auto found = std::ranges::find(workers_, true, &Worker::is_idle);
  return found != workers_.end() ? *found : workers_.emplace_back(std::make_shared<Worker>(runtime_));
}

void bind_engine(nb::module_& module) {
  nb::class_<BoundEngine>(module, "Engine")
      .def("call", &BoundEngine::call)
      .def("run", &BoundEngine::run, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("synchronise", &BoundEngine::synchronise)
      .def("info", info_of)
      .def("refit", refit)
      .def("inputs", [](const BoundEngine& bound) { return to_python(bound.engine().inputs()); })
      .def("outputs",
           [](const BoundEngine& bound) { return to_python(unlocked([&] { return bound.engine().outputs(); })); })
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
