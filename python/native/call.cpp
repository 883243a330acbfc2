#include "call.hpp"

#include <algorithm>
#include <cmath>

#include "api/access.hpp"
#include "base/elements.hpp"

namespace ferrule::python {
namespace {

bool is_numpy(nb::handle array) { return std::string_view(nb::inst_name(array).c_str()) == "numpy.ndarray"; }

Tensor view_of(const Tensor& tensor) {
  if (!tensor) return {};
  return Tensor::wrap(tensor.data(), tensor.type(), {.memory = tensor.memory(), .strides = tensor.strides()});
}

/// Python's own numbers are float64 and int64, so a host array may change its width, but not its kind.
bool is_convertible(const Tensor& tensor, DType to) {
  const DType from = tensor.dtype();
  if (!tensor || from == to || tensor.memory() != Memory::host) return false;
  return (is_float(from) && is_float(to)) || (is_integer(from) && is_integer(to));
}

/// The first value of `given` that is more than rounded in `converted`.
std::optional<double> first_misfit(const Tensor& given, const Tensor& converted) {
  const bool are_floats = is_float(given.dtype());
  if (are_floats) {
    const Tensor floats = converted.as(DType::f32);
    if (std::ranges::none_of(floats.values<float>(), [](float value) { return std::isinf(value); }))
      return std::nullopt;
  }
  const Reals before = read_reals(given);
  const Reals after = read_reals(converted);
  const auto fits = [&](double was, double is) { return are_floats ? std::isinf(was) == std::isinf(is) : was == is; };
  const auto misfit = std::ranges::mismatch(before, after, fits).in1;
  return misfit != before.end() ? std::optional(*misfit) : std::nullopt;
}

}  // namespace

Call::Call(BoundEngine& engine, std::vector<nb::object> inputs, nb::handle outputs, nb::handle stream)
    : engine_(engine), is_stream_given_(!stream.is_none()), stream_(engine.gpu_ ? stream_of(stream) : std::nullopt) {
  engine_.loans_.return_finished();
  const std::span<const TensorInfo> ports = engine_.rules().visible_inputs();
  arguments_.reserve(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) arguments_.push_back({std::move(inputs[i]), ports[i].name});
  if (!outputs.is_none()) {
    output_names_.reserve(nb::len(outputs));
    for (const auto [name, array] : nb::cast<nb::dict>(outputs))
      arguments_.push_back({nb::borrow(array), output_names_.emplace_back(text_of(name)), Use::write});
  }
  for (Argument& argument : arguments_) {
    if (!argument.array.is_valid()) continue;
    if (const Library* library = Library::of(argument.array)) take_from_library(*library, argument);
  }
  if (!stream_ && !on_gpu_.empty()) stream_ = on_gpu_.front().stream;
  for (Argument& argument : arguments_) {
    if (argument.array.is_valid() && !argument.tensor) take_foreign(argument);
  }
  views_.reserve(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (is_convertible(arguments_[i].tensor, ports[i].type.dtype)) convert(arguments_[i], ports[i].type.dtype);
    views_.push_back(view_of(arguments_[i].tensor));
  }
  follow_libraries();
}

void Call::take_from_library(const Library& library, Argument& argument) {
  argument.tensor = library.view(argument.array, argument.name, argument.use, engine_.gpu_);
  if (argument.use == Use::read && !argument.tensor.is_dense()) {
    argument.array = library.dense(argument.array);
    argument.tensor = library.view(argument.array, argument.name, argument.use, engine_.gpu_);
  }
  if (argument.tensor.memory() == Memory::host || !engine_.gpu_) {
    if (on_host_ == nullptr) on_host_ = &library;
  } else if (std::ranges::none_of(on_gpu_, [&](const LibraryOnGpu& seen) { return seen.library->is(library); })) {
    on_gpu_.push_back({&library, library.current_stream(*engine_.gpu_)});
  }
}

void Call::take_foreign(Argument& argument) {
  if (is_numpy(argument.array)) {
    argument.tensor = tensor_of(argument.array, argument.name, argument.use);
    return;
  }
  // With no stream, the run follows CUDA's default one.
  Stream target = stream_.value_or(nullptr);
  Foreign foreign = foreign_tensor(argument.array, argument.name, argument.use, engine_.gpu_, target);
  argument.tensor = std::move(foreign.tensor);
  if (argument.tensor.memory() == Memory::host || !engine_.gpu_) return;
  has_foreign_on_gpu_ = true;
  if (foreign.producer && *foreign.producer != target && !is_captured())
    Event(engine_.device_, *foreign.producer).precede(target);
}

void Call::convert(Argument& argument, DType to) {
  Tensor converted = argument.tensor.as(to);
  if (const std::optional<double> misfit = first_misfit(argument.tensor, converted)) {
    fail(ErrorCode::invalid_type,
         join("input ", quote(argument.name), " has values that do not fit in ", to, ", such as ", *misfit),
         join("scale or clip them to the range of ", to, ", which is what the model takes"));
  }
  if (!std::exchange(engine_.has_noted_conversion_, true)) {
    log_line(Severity::note,
             join("input ", quote(argument.name), " is converted from ", argument.tensor.dtype(), " to ", to));
  }
  argument.tensor = std::move(converted);
}

/// Work outside a capture cannot be ordered against work inside it.
void Call::follow_libraries() const {
  for (const LibraryOnGpu& user : on_gpu_) {
    if (user.stream != *stream_ && !is_captured()) Event(engine_.device_, user.stream).precede(*stream_);
  }
}

bool Call::must_wait() const {
  if (!stream_) return true;
  const auto is_read_later = [&](const Tensor& input) { return is_pinned(*engine_.device_, input); };
  return ((has_foreign_on_gpu_ && !is_stream_given_) || std::ranges::any_of(views_, is_read_later)) && !is_captured();
}

/// A library uses an array's memory again in the order of its current stream, so that stream has to follow the run.
void Call::hand_back() {
  const auto is_elsewhere = [&](const LibraryOnGpu& user) { return user.stream != *stream_; };
  const bool has_loan = has_foreign_on_gpu_ && is_stream_given_;
  if ((!has_loan && std::ranges::none_of(on_gpu_, is_elsewhere)) || is_captured()) return;
  Event end(engine_.device_, *stream_);
  for (const LibraryOnGpu& user : on_gpu_) end.precede(user.stream);
  if (!has_loan) return;
  nb::list arrays;
  std::vector<Tensor> tensors;
  for (const Argument& argument : arguments_) {
    arrays.append(argument.array);
    tensors.push_back(argument.tensor);
  }
  engine_.loans_.add(std::move(end), std::move(arrays), std::move(tensors));
}

template <class Body>
void Call::with_runner(const Body& body) {
  const std::shared_ptr<BoundEngine::Worker> worker = engine_.idle_worker();
  const auto set_idle = [](BoundEngine::Worker* lent) { lent->is_idle = true; };
  const std::unique_ptr<BoundEngine::Worker, decltype(set_idle)> lent(worker.get(), set_idle);
  worker->is_idle = false;
  std::unique_lock turn(worker->turn, std::defer_lock);
  body([&](const auto& work) {
    return unlocked([&] {
      if (!turn) turn.lock();
      return guarded([&] { return work(worker->runner); });
    });
  });
  hand_back();
}

std::vector<nb::object> Call::run() {
  if (!on_gpu_.empty()) return run_for_library(*on_gpu_.front().library, true);
  return on_host_ != nullptr ? run_for_library(*on_host_, false) : run_into_own_memory(stream_.has_value());
}

/// The library's allocator follows its current stream. It is quicker than CUDA's, and gives the same addresses again.
std::vector<nb::object> Call::run_for_library(const Library& library, bool is_on_gpu) {
  std::vector<nb::object> arrays(engine_.output_names_.size());
  const bool waits = must_wait();
  with_runner([&](const auto& on_runner) {
    const auto types = on_runner([&](Runner& runner) { return runner.prepare(views_, stream_); });
    const std::vector<Tensor> outputs = library.allocate(types, is_on_gpu ? engine_.gpu_ : std::nullopt, arrays);
    // That memory may have been freed since, by work that is still to run.
    follow_libraries();
    on_runner([&](Runner& runner) {
      runner.complete(outputs, stream_);
      if (waits) runner.synchronise();
    });
  });
  return arrays;
}

std::vector<nb::object> Call::run_into_own_memory(bool is_on_gpu) {
  std::vector<Tensor> outputs;
  const bool waits = must_wait();
  with_runner([&](const auto& on_runner) {
    on_runner([&](Runner& runner) {
      for (const TensorType& type : runner.prepare(views_, stream_))
        outputs.push_back(is_on_gpu ? runner.runtime().backend().allocate(type) : uninitialised_tensor(type));
      runner.complete(outputs, stream_);
      if (waits) runner.synchronise();
    });
  });
  std::optional<Event> ready;
  if (is_on_gpu && !is_captured()) ready.emplace(engine_.device_, *stream_);
  std::vector<nb::object> arrays;
  for (const Tensor& output : outputs)
    arrays.push_back(is_on_gpu ? to_device_array(output, *engine_.gpu_, ready) : to_numpy(output));
  return arrays;
}

Tensors Call::named_views(Use use) const {
  Tensors tensors;
  for (const Argument& argument : arguments_) {
    if (argument.use == use && argument.tensor) tensors.emplace(argument.name, view_of(argument.tensor));
  }
  return tensors;
}

void Call::run_in_place() {
  const Tensors inputs = named_views(Use::read);
  const Tensors outputs = named_views(Use::write);
  const bool waits = must_wait();
  with_runner([&](const auto& on_runner) {
    on_runner([&](Runner& runner) {
      runner.enqueue(inputs, outputs, stream_);
      if (waits) runner.synchronise();
    });
  });
}

Tensors Call::host_inputs() {
  if (stream_) Event(engine_.device_, *stream_).precede(cuda::per_thread_stream());
  Tensors tensors = named_views(Use::read);
  for (auto& [name, tensor] : tensors) {
    const Tensor copy = uninitialised_tensor(tensor.type());
    engine_.engine().copy(tensor, copy);
    tensor = copy;
  }
  return tensors;
}

}  // namespace ferrule::python
