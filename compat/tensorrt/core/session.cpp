#include "core/session.hpp"

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

namespace ferrule::tensorrt {
namespace {

/// Whether the process may read the first and last byte, and write them if `is_written`. The kernel does the
/// access, so a wild pointer gives an error and not a signal. How large a host buffer is, nothing can tell.
bool is_host_memory(const Tensor& tensor, bool is_written) {
  if (tensor.count() == 0) return true;
  std::array<char, 2> ends{};
  char* const first = static_cast<char*>(tensor.data());
  const iovec here{ends.data(), 2};
  const std::array<iovec, 2> there = {{{first, 1}, {first + tensor.byte_count() - 1, 1}}};
  const auto passed = [](ssize_t moved) { return moved == 2 || (moved < 0 && errno != EFAULT); };
  const ssize_t read = process_vm_readv(getpid(), &here, 1, there.data(), 2, 0);
  if (read != 2 || !is_written) return passed(read);
  return passed(process_vm_writev(getpid(), &here, 1, there.data(), 2, 0));
}

Context adapter_context(const Plan& plan, const Binding& input, DType inner) {
  Network network;
  const int rank = input.type.shape.rank() + (plan.is_implicit() ? 1 : 0);
  Value x = network.input("in", {input.type.dtype, Shape::filled(rank, unknown_extent)});
  if (!input.order.empty()) x = network.add("Transpose", {x}, {.attributes = {{"perm", input.order}}})[0];
  x = network.add("Cast", {x}, {.attributes = {{"to", onnx_type(inner)}}})[0];
  network.output("out", x);
  return build(network, {.device = plan.engine().info().device, .threads = 1, .effort = 0}).context();
}

}  // namespace

Session::Session(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)), context_(plan_->engine().context()) {
  const std::vector<TensorInfo> inputs = plan_->engine().inputs();
  for (const Binding& binding : plan_->bindings()) {
    Slot& slot = slots_.emplace_back(Slot{.shape = binding.type.shape});
    if (!binding.is_input) continue;
    const auto inner = std::ranges::find(inputs, binding.inner_name, &TensorInfo::name);
    slot.is_used = inner != inputs.end();
    if (slot.is_used && (inner->type.dtype != binding.type.dtype || !binding.order.empty())) {
      slot.adapter = Adapter{adapter_context(*plan_, binding, inner->type.dtype), inner->type.dtype};
    }
  }
}

std::size_t Session::slot_index(int index) const {
  return static_cast<std::size_t>(&plan_->binding(index) - plan_->bindings().data());
}

void Session::select_profile(int profile) {
  if (profile < 0 || profile >= plan_->profile_count()) {
    refuse(ErrorCode::bad_index, text("there is no profile ", profile), text("use one below ", plan_->profile_count()));
  }
  profile_ = profile;
}

void Session::check_shape(const Binding& input, const Shape& shape) const {
  const std::string found = text(in_quotes(input.name), " cannot have the shape ", shape);
  if (!input.is_input) refuse(ErrorCode::invalid_argument, text(found, ": it is an output"), "name an input");
  const Shape& declared = input.type.shape;
  const auto holds = [](std::int64_t given, std::int64_t fixed) { return given >= 0 && (fixed < 0 || given == fixed); };
  if (!std::ranges::equal(shape, declared, holds)) {
    refuse(ErrorCode::invalid_shape, text(found, ": the engine takes ", declared),
           "to let an extent vary, set it to -1 on the network's input before building");
  }
  // Programs size their buffers for the profile's greatest shape.
  const Shape most = plan_->profile_shape(static_cast<int>(&input - plan_->bindings().data()), profile_, 2);
  if (!std::ranges::equal(shape, most, [](std::int64_t given, std::int64_t top) { return top < 0 || given <= top; })) {
    refuse(ErrorCode::invalid_shape, text(found, ": profile ", profile_, " allows at most ", most),
           "raise the profile's maximum, and size the buffers for it");
  }
}

void Session::set_shape(int index, const Shape& shape) {
  const Binding& input = plan_->binding(index);
  Slot& slot = slots_[slot_index(index)];
  slot.shape_claims.claim(slot.shape != shape);
  try {
    check_shape(input, shape);
  } catch (const Exception& exception) {
    if (input.is_input) slot.fault = exception.error();
    throw;
  }
  slot.fault.reset();
  if (slot.shape != shape) resolved_batch_ = 0;
  slot.shape = shape;
}

std::vector<int> Session::open_inputs() const {
  std::vector<int> open;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (plan_->bindings()[i].is_input && !slots_[i].shape.is_concrete()) open.push_back(static_cast<int>(i));
  }
  return open;
}

Shape Session::shape(int index) {
  const Binding& binding = plan_->binding(index);
  const Slot& slot = slots_[slot_index(index)];
  if (binding.is_input) return slot.shape;
  if (plan_->is_implicit() || !open_inputs().empty()) return binding.type.shape;
  resolve(1);
  return slot.full_shape.is_concrete() || !slot.tensor ? slot.full_shape : slot.tensor.shape();
}

void Session::set_address(int index, void* address) {
  Slot& slot = slots_[slot_index(index)];
  slot.address_claims.claim(slot.address != address);
  slot.address = address;
}

void* Session::address(int index) const { return slots_[slot_index(index)].address; }
void Session::set_allocator(int index, Allocator allocator) {
  slots_[slot_index(index)].allocator = std::move(allocator);
}

void Session::set_addresses(void* const* addresses, std::size_t count) {
  const std::size_t first = static_cast<std::size_t>(profile_) * slots_.size();
  if (addresses == nullptr || count < first + slots_.size()) {
    refuse(ErrorCode::invalid_argument, text("there are ", addresses == nullptr ? 0 : count, " bindings"),
           text("pass ", first + slots_.size(), " addresses, in the order of the engine's bindings"));
  }
  for (std::size_t i = 0; i < slots_.size(); ++i) set_address(static_cast<int>(i), addresses[first + i]);
}

std::int64_t Session::checked_batch(std::optional<std::int64_t> batch) const {
  const std::int64_t most = plan_->interface().max_batch;
  if (plan_->is_implicit()) {
    if (batch.value_or(1) >= 1 && batch.value_or(1) <= most) return batch.value_or(1);
    refuse(ErrorCode::invalid_argument,
           text("the batch is ", batch.value_or(1), ", and the engine's maximum is ", most),
           "raise the builder's maximum batch size, by which programs size their buffers");
  }
  const Shape& first = slots_.front().shape;
  if (!batch || *batch == 1 || (first.rank() > 0 && *batch >= 1 && *batch <= first[0])) return 1;
  refuse(ErrorCode::invalid_argument,
         text("the batch is ", *batch, ", but the engine's batch is part of its input's shape, ", first),
         "set the input's first extent to the batch (or to -1) before building, and run with executeV2");
}

void Session::resolve(std::int64_t batch) {
  if (batch == resolved_batch_) return;
  resolved_batch_ = 0;
  Shapes shapes;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    Slot& slot = slots_[i];
    slot.tensor = {};
    if (!binding.is_input || !slot.is_used) continue;
    if (!slot.shape.is_concrete()) {
      refuse(ErrorCode::invalid_shape, text("input ", in_quotes(binding.name), " has the open shape ", slot.shape),
             "give its extents with setInputShape or setBindingDimensions");
    }
    slot.full_shape = plan_->is_implicit() ? with_batch(batch, slot.shape) : slot.shape;
    shapes[binding.inner_name] = permuted(slot.full_shape, binding.order);
  }
  const std::vector<TensorInfo> outputs = plan_->engine().outputs(shapes);
  has_open_outputs_ = false;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    if (binding.is_input) continue;
    const auto found = std::ranges::find(outputs, binding.inner_name, &TensorInfo::name);
    slots_[i].full_shape = found != outputs.end() ? found->type.shape : Shape::unranked();
    has_open_outputs_ = has_open_outputs_ || !slots_[i].full_shape.is_concrete();
    if (plan_->is_implicit() && slots_[i].full_shape.count() > with_batch(batch, binding.type.shape).count()) {
      refuse(ErrorCode::invalid_shape,
             text("for a batch of ", batch, ", output ", in_quotes(binding.name), " is ", slots_[i].full_shape),
             "its first axis is no batch, so make the network with an explicit batch");
    }
  }
  resolved_batch_ = batch;
}

const Tensor& Session::bind(std::size_t index) {
  const Binding& binding = plan_->bindings()[index];
  Slot& slot = slots_[index];
  if (slot.tensor && slot.tensor.data() == slot.address) return slot.tensor;
  const TensorType type{binding.type.dtype, slot.full_shape};
  const auto refuse_address = [&](std::string_view problem, std::string_view fix) {
    const std::string unknown = plan_->first_unknown_name();
    refuse(ErrorCode::invalid_argument, text("binding ", index, " ", in_quotes(binding.name), problem),
           unknown.empty() ? text(fix, " for ", to_string(type))
                           : text("the program asked for ", in_quotes(unknown), ", which the engine does not have"));
  };
  if (slot.address == nullptr && type.shape.count() > 0) refuse_address(" has no address", "give it a buffer");
  const Tensor tensor = Tensor::wrap(slot.address, type, {.memory = plan_->memory()});
  // The CUDA back end checks a device pointer's kind and extent itself.
  if (plan_->memory() == Memory::host && !is_host_memory(tensor, !binding.is_input)) {
    refuse_address(" is not host memory of its size, and the engine runs on the CPU", "give it a host buffer");
  }
  return slot.tensor = tensor;
}

void Session::bind_input(std::size_t index, Stream stream) {
  const Binding& binding = plan_->bindings()[index];
  Slot& slot = slots_[index];
  if (!slot.adapter) {
    inputs_[binding.inner_name] = bind(index);
    return;
  }
  Adapter& adapter = *slot.adapter;
  const TensorType type{adapter.dtype, permuted(slot.full_shape, binding.order)};
  if (!adapter.result || adapter.result.type() != type) {
    context_.synchronise();
    adapter.result = plan_->engine().allocate(type);
  }
  adapter.context.enqueue({{"in", bind(index)}}, {{"out", adapter.result}}, stream);
  inputs_[binding.inner_name] = adapter.result;
}

void Session::allocate(Slot& slot, const TensorType& type, Stream stream) {
  if (!slot.allocator) return;
  const std::size_t bytes = static_cast<std::size_t>(type.shape.count()) * size_of(type.dtype);
  slot.address = slot.allocator(type.shape, std::max<std::size_t>(bytes, 1), slot.address, stream);
}

void Session::redeem_claims() {
  std::optional<std::size_t> lost;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (!slots_[i].shape_claims.redeem()) lost = i;
    if (!slots_[i].address_claims.redeem()) lost = i;
  }
  if (!lost) return;
  refuse(ErrorCode::invalid_argument,
         text("another thread has changed the shape or address that this one set for ",
              in_quotes(plan_->bindings()[*lost].name)),
         "give each thread a context of its own, or hold a lock from the first setting to the run");
}

void Session::enqueue(std::optional<std::int64_t> batch, Stream stream) {
  redeem_claims();
  for (const Slot& slot : slots_) {
    if (slot.fault) throw Exception(*slot.fault);
  }
  resolve(checked_batch(batch));
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    Slot& slot = slots_[i];
    if (binding.is_input && slot.is_used) bind_input(i, stream);
    if (binding.is_input || has_open_outputs_) continue;
    allocate(slot, {binding.type.dtype, slot.full_shape}, stream);
    outputs_[binding.inner_name] = bind(i);
  }
  if (has_open_outputs_) return run_with_open_outputs(stream);
  context_.enqueue(inputs_, outputs_, stream);
}

void Session::run_with_open_outputs(Stream stream) {
  const Tensors results = context_.launch(inputs_, stream);
  context_.synchronise();
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    Slot& slot = slots_[i];
    if (binding.is_input) continue;
    if (!slot.allocator && !slot.full_shape.is_concrete()) {
      refuse(ErrorCode::invalid_argument, text("the size of output ", in_quotes(binding.name), " depends on the data"),
             "give it an allocator with setOutputAllocator");
    }
    const Tensor& result = results.at(binding.inner_name);
    allocate(slot, result.type(), stream);
    if (slot.address == nullptr && result.count() > 0) {
      refuse(ErrorCode::invalid_argument, text("output ", in_quotes(binding.name), " has no address"),
             text("give it a buffer for ", to_string(result.type())));
    }
    slot.tensor = Tensor::wrap(slot.address, result.type(), {.memory = plan_->memory()});
    plan_->engine().copy(result, slot.tensor);
  }
}

double Session::time() {
  if (!has_open_outputs_) return context_.time(inputs_, outputs_);
  const auto start = std::chrono::steady_clock::now();
  context_.launch(inputs_);
  context_.synchronise();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void Session::record(void* event, Stream stream) const {
  if (event == nullptr || plan_->memory() == Memory::host) return;
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  static void* const call = driver != nullptr ? dlsym(driver, "cuEventRecord") : nullptr;
  if (call == nullptr || reinterpret_cast<int (*)(void*, Stream)>(call)(event, stream) != 0) {
    refuse(ErrorCode::device_failure, "the event for the consumed input could not be recorded",
           "pass an event of the current CUDA context, or null");
  }
}

}  // namespace ferrule::tensorrt
