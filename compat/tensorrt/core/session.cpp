#include "core/session.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>

namespace ferrule::tensorrt {
namespace {

Context adapter_context(const Plan& plan, const Binding& input, DType inner) {
  Network network;
  const int rank = input.type.shape.rank() + (plan.is_implicit() ? 1 : 0);
  Value x = network.input("in", {input.type.dtype, Shape::filled(rank, unknown_extent)});
  if (!input.order.empty()) x = network.add("Transpose", {x}, {.attributes = {{"perm", input.order}}})[0];
  x = network.add("Cast", {x}, {.attributes = {{"to", onnx_type(inner)}}})[0];
  network.output("out", x);
  return build(network, {.device = plan.engine().info().device, .threads = 1, .effort = 0}).context();
}

Integers integers_of(const Tensor& tensor) {
  const Tensor wide = tensor.as(DType::i64);
  return {wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end()};
}

}  // namespace

Session::Session(std::shared_ptr<const Plan> plan)
    : plan_(std::move(plan)), refits_(plan_->refits()), context_(plan_->engine().context()) {
  const std::vector<TensorInfo> inputs = plan_->engine().inputs();
  for (const Binding& binding : plan_->bindings()) {
    Slot& slot = slots_.emplace_back(Slot{.shape = binding.type.shape});
    const auto inner = std::ranges::find(inputs, binding.inner_name, &TensorInfo::name);
    if (!binding.is_input) slot.entry = &outputs_[binding.inner_name];
    if (!binding.is_input || inner == inputs.end()) continue;
    slot.entry = &inputs_[binding.inner_name];
    has_shape_inputs_ = has_shape_inputs_ || binding.is_shape;
    if (inner->type.dtype != binding.type.dtype || !binding.order.empty())
      slot.adapter = Adapter{adapter_context(*plan_, binding, inner->type.dtype), inner->type.dtype};
  }
  select_profile(0);
}

std::size_t Session::slot_index(int index) const {
  if (index >= 0 && index < std::ssize(slots_)) return static_cast<std::size_t>(index);
  return static_cast<std::size_t>(&plan_->binding(index) - plan_->bindings().data());
}

void Session::select_profile(int profile) {
  if (profile < 0 || profile >= plan_->profile_count()) {
    refuse(ErrorCode::bad_index, text("there is no profile ", profile), text("use one below ", plan_->profile_count()));
  }
  profile_ = profile;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (plan_->bindings()[i].is_input) slots_[i].most = plan_->profile_shape(static_cast<int>(i), profile, 2);
  }
}

void Session::check_shape(std::size_t slot, const Shape& shape) const {
  const Binding& input = plan_->bindings()[slot];
  const auto found = [&] { return text(in_quotes(input.name), " cannot have the shape ", shape); };
  if (!input.is_input) refuse(ErrorCode::invalid_argument, text(found(), ": it is an output"), "name an input");
  const Shape& declared = input.type.shape;
  const auto holds = [](std::int64_t given, std::int64_t fixed) { return given >= 0 && (fixed < 0 || given == fixed); };
  if (!std::ranges::equal(shape, declared, holds)) {
    refuse(ErrorCode::invalid_shape, text(found(), ": the engine takes ", declared),
           "to let an extent vary, set it to -1 on the network's input before building");
  }
  // Programs size their buffers for the profile's greatest shape.
  const Shape& most = slots_[slot].most;
  if (!std::ranges::equal(shape, most, [](std::int64_t given, std::int64_t top) { return top < 0 || given <= top; })) {
    refuse(ErrorCode::invalid_shape, text(found(), ": profile ", profile_, " allows at most ", most),
           "raise the profile's maximum, and size the buffers for it");
  }
}

void Session::set_shape(int index, const Shape& shape) {
  const std::size_t at = slot_index(index);
  Slot& slot = slots_[at];
  const bool is_changed = slot.shape != shape;
  is_bound_ = false;
  slot.shape_claims.claim(is_changed);
  try {
    check_shape(at, shape);
  } catch (const Exception& exception) {
    if (plan_->bindings()[at].is_input) slot.fault = exception.error();
    throw;
  }
  slot.fault.reset();
  if (is_changed) resolved_batch_ = 0;
  slot.shape = shape;
}

void Session::set_values(int index, const Integers& values) {
  const Binding& input = plan_->binding(index);
  if (!input.is_input || !input.is_shape || std::ssize(values) != input.type.shape.count()) {
    refuse(ErrorCode::invalid_argument, text(in_quotes(input.name), " is no shape input of ", values.size(), " values"),
           "give an ordinary input its shape with setInputShape, and its data by address");
  }
  slots_[slot_index(index)].values = integer_vector(values).reshaped(input.type.shape).as(input.type.dtype);
}

Integers Session::values(int index) {
  const Binding& binding = plan_->binding(index);
  if (!binding.is_shape)
    refuse(ErrorCode::invalid_argument, text(in_quotes(binding.name), " is no shape tensor"), "run");
  if (binding.is_input) return integers_of(bind(slot_index(index), binding.type.shape));
  resolve(1);
  return integers_of(probe().at(binding.inner_name));
}

std::vector<int> Session::open_inputs() const {
  std::vector<int> open;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    const bool lacks_values = binding.is_shape && slots_[i].address == nullptr && !slots_[i].values;
    if (binding.is_input && (!slots_[i].shape.is_concrete() || lacks_values)) open.push_back(static_cast<int>(i));
  }
  return open;
}

Shapes Session::inner_shapes(std::int64_t batch) const {
  Shapes shapes;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    if (binding.is_input && slots_[i].entry != nullptr && slots_[i].shape.is_concrete())
      shapes[binding.inner_name] = plan_->interface().inner_shape(binding, slots_[i].shape, batch);
  }
  return shapes;
}

Shape Session::shape(int index) {
  const Binding& binding = plan_->binding(index);
  const Slot& slot = slots_[slot_index(index)];
  if (binding.is_input) return slot.shape;
  if (plan_->is_implicit() || !open_inputs().empty()) return binding.type.shape;
  resolve(1);
  return slot.full_shape.is_concrete() ? slot.full_shape : slot.actual_shape.value_or(slot.full_shape);
}

std::int64_t Session::most_bytes(int index) {
  const Shape known = shape(index);
  const bool is_fixed =
      plan_->is_implicit() || plan_->binding(index).is_input || slots_[slot_index(index)].full_shape == known;
  if (!known.is_concrete() || (!is_fixed && open_inputs().empty())) return -1;
  const auto size = static_cast<std::int64_t>(size_of(plan_->binding(index).type.dtype));
  return known.count() * std::max<std::int64_t>(plan_->interface().max_batch, 1) * size;
}

void Session::set_address(int index, void* address) {
  Slot& slot = slots_[slot_index(index)];
  is_bound_ = false;
  slot.address_claims.claim(slot.address != address);
  slot.address = address;
}

void* Session::address(int index) const { return slots_[slot_index(index)].address; }
void Session::set_allocator(int index, Allocator allocator) {
  is_bound_ = false;
  slots_[slot_index(index)].allocator = std::move(allocator);
}

void Session::set_addresses(void* const* addresses, std::size_t count) {
  const std::size_t first = static_cast<std::size_t>(profile_) * slots_.size();
  if (addresses == nullptr || count < first + slots_.size()) {
    refuse(ErrorCode::invalid_argument, text("there are ", addresses == nullptr ? 0 : count, " bindings"),
           text("pass ", first + slots_.size(), " addresses, in the order of the engine's bindings"));
  }
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    // These calls have no room for the host addresses of shape outputs, which getShapeBinding gives.
    set_address(static_cast<int>(i), binding.is_shape && !binding.is_input ? nullptr : addresses[first + i]);
  }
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

void Session::write_key(std::int64_t batch) {
  key_.clear();
  key_.push_back(batch);
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    Slot& slot = slots_[i];
    if (!binding.is_input || slot.entry == nullptr) continue;
    bool is_open = !slot.shape.has_rank();
    for (const std::int64_t extent : slot.shape) {
      key_.push_back(extent);
      is_open = is_open || extent < 0;
    }
    if (is_open) {
      refuse(ErrorCode::invalid_shape, text("input ", in_quotes(binding.name), " has the open shape ", slot.shape),
             "give its extents with setInputShape or setBindingDimensions");
    }
    slot.full_shape = slot.shape;
    if (plan_->is_implicit()) slot.full_shape = with_batch(batch, slot.shape);
    if (!binding.is_shape) continue;
    for (const std::int64_t value : integers_of(bind(i, slot.full_shape))) key_.push_back(value);
  }
}

/// Runs on zeros, apart from the shape inputs, since only a run takes their values.
Tensors Session::probe() {
  Tensors inputs;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    const Slot& slot = slots_[i];
    if (!binding.is_input || slot.entry == nullptr) continue;
    const DType dtype = slot.adapter ? slot.adapter->dtype : binding.type.dtype;
    inputs[binding.inner_name] =
        binding.is_shape ? bind(i, slot.full_shape).as(dtype) : Tensor(dtype, permuted(slot.full_shape, binding.order));
  }
  return context_.run(inputs);
}

Session::Resolution Session::work_out_outputs(std::int64_t batch) {
  const std::vector<TensorInfo> outputs = plan_->engine().outputs(inner_shapes(batch));
  const auto is_open = [](const TensorInfo& output) { return !output.type.shape.is_concrete(); };
  const bool follows_values =
      has_shape_inputs_ && !plan_->interface().counts_data && std::ranges::any_of(outputs, is_open);
  const Tensors results = follows_values ? probe() : Tensors();
  Resolution resolution{.key = key_};
  for (const Binding& binding : plan_->bindings()) {
    if (binding.is_input) continue;
    const auto found = std::ranges::find(outputs, binding.inner_name, &TensorInfo::name);
    const Shape shape = found == outputs.end() ? Shape::unranked()
                        : follows_values       ? results.at(binding.inner_name).shape()
                                               : found->type.shape;
    if (plan_->is_implicit() && shape.count() > with_batch(batch, binding.type.shape).count()) {
      refuse(ErrorCode::invalid_shape,
             text("for a batch of ", batch, ", output ", in_quotes(binding.name), " is ", shape),
             "its first axis is no batch, so make the network with an explicit batch");
    }
    resolution.outputs.push_back(shape);
    resolution.is_open = resolution.is_open || !shape.is_concrete();
  }
  return resolution;
}

void Session::resolve(std::int64_t batch) {
  constexpr std::size_t most_remembered = 4096;
  if (batch == resolved_batch_ && !has_shape_inputs_) return;
  resolved_batch_ = 0;
  is_bound_ = false;
  write_key(batch);
  key_hash_ = 0;
  for (const std::int64_t number : key_) key_hash_ = (key_hash_ + static_cast<std::uint64_t>(number)) * 0x9e3779b1;
  auto known = resolutions_.find(key_hash_);
  if (known == resolutions_.end() || known->second.key != key_) {
    if (resolutions_.size() == most_remembered) resolutions_.clear();
    known = resolutions_.insert_or_assign(key_hash_, work_out_outputs(batch)).first;
  }
  has_open_outputs_ = known->second.is_open;
  const Shape* next = known->second.outputs.data();
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (!plan_->bindings()[i].is_input) slots_[i].full_shape = *next++;
  }
  resolved_batch_ = batch;
}

Tensor Session::bind(std::size_t index, const Shape& shape) {
  constexpr std::size_t most_checked = 32;
  const Binding& binding = plan_->bindings()[index];
  Slot& slot = slots_[index];
  const TensorType type{binding.type.dtype, shape};
  if (binding.is_shape && !binding.is_input && slot.address == nullptr) return Tensor(type);
  if (slot.values) return slot.values;
  const auto refuse_address = [&](std::string_view problem, std::string_view fix) {
    const std::string unknown = plan_->first_unknown_name();
    refuse(ErrorCode::invalid_argument, text("binding ", index, " ", in_quotes(binding.name), problem),
           unknown.empty() ? text(fix, " for ", to_string(type))
                           : text("the program asked for ", in_quotes(unknown), ", which the engine does not have"));
  };
  if (slot.address == nullptr && shape.count() > 0) refuse_address(" has no address", "give it a buffer");
  Tensor tensor = Tensor::wrap(slot.address, type, {.memory = binding.is_on_host ? Memory::host : plan_->memory()});
  // The CUDA back end checks a device pointer's kind and extent itself.
  if (tensor.memory() != Memory::host) return tensor;
  const std::size_t bytes = tensor.byte_count();
  const auto covers = [&](const auto& checked) { return checked.first == slot.address && checked.second >= bytes; };
  if (std::ranges::any_of(slot.checked, covers)) return tensor;
  if (!is_host_memory(tensor, !binding.is_input)) {
    refuse_address(binding.is_on_host ? " is not host memory of its size, and its location is the host"
                                      : " is not host memory of its size, and the engine runs on the CPU",
                   "give it a host buffer");
  }
  if (slot.checked.size() == most_checked) slot.checked.clear();
  slot.checked.emplace_back(slot.address, bytes);
  return tensor;
}

const Tensor& Session::recall(std::size_t index) {
  constexpr int bits = 7;
  Slot& slot = slots_[index];
  if (slot.recent.empty()) slot.recent.resize(1 << bits);
  const std::uint64_t hash = (key_hash_ + reinterpret_cast<std::uintptr_t>(slot.address)) * 0x9e3779b97f4a7c15;
  Tensor& tensor = slot.recent[hash >> (64 - bits)];
  if (!tensor || tensor.data() != slot.address || tensor.shape() != slot.full_shape)
    tensor = bind(index, slot.full_shape);
  return tensor;
}

void Session::adapt(std::size_t index, std::optional<Stream> stream) {
  const Binding& binding = plan_->bindings()[index];
  Slot& slot = slots_[index];
  Adapter& adapter = *slot.adapter;
  if (binding.is_shape) {
    *slot.entry = bind(index, slot.full_shape).as(adapter.dtype);
    return;
  }
  const TensorType type{adapter.dtype, permuted(slot.full_shape, binding.order)};
  if (!adapter.result || adapter.result.count() < type.shape.count()) {
    context_.synchronise();
    adapter.result = plan_->engine().allocate(type);
  }
  *slot.entry = Tensor::wrap(adapter.result.data(), type, {.memory = plan_->memory()});
  adapter.context.enqueue({{"in", bind(index, slot.full_shape)}}, {{"out", *slot.entry}}, stream);
  if (!stream) adapter.context.synchronise();
}

void Session::allocate(std::size_t index, const Shape& shape, std::optional<Stream> stream) {
  Slot& slot = slots_[index];
  if (!slot.allocator) return;
  const std::size_t bytes = static_cast<std::size_t>(shape.count()) * size_of(plan_->bindings()[index].type.dtype);
  slot.address = slot.allocator(shape, std::max<std::size_t>(bytes, 1), slot.address, stream.value_or(nullptr));
}

void Session::check_settings() {
  has_claims_ = false;
  std::optional<std::size_t> lost;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (!slots_[i].shape_claims.redeem()) lost = i;
    if (!slots_[i].address_claims.redeem()) lost = i;
    has_claims_ = has_claims_ || !slots_[i].shape_claims.empty() || !slots_[i].address_claims.empty();
  }
  if (!lost) {
    for (const Slot& slot : slots_) {
      if (slot.fault) throw Exception(*slot.fault);
    }
    return;
  }
  refuse(ErrorCode::invalid_argument,
         text("another thread has changed the shape or address that this one set for ",
              in_quotes(plan_->bindings()[*lost].name)),
         "give each thread a context of its own, or hold a lock from the first setting to the run");
}

void Session::bind_all(std::int64_t batch, std::optional<Stream> stream) {
  is_bound_ = false;
  resolve(batch);
  bool lasts = !has_open_outputs_;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    Slot& slot = slots_[i];
    if (slot.entry == nullptr || (has_open_outputs_ && !binding.is_input)) continue;
    lasts = lasts && !slot.allocator && !slot.adapter && !binding.is_shape;
    if (slot.allocator) allocate(i, slot.full_shape, stream);
    const Tensor& last = *slot.entry;
    if (slot.adapter) {
      adapt(i, stream);
    } else if (!last || last.data() != slot.address || last.shape() != slot.full_shape || binding.is_shape) {
      const bool is_plain = plan_->memory() != Memory::host && !binding.is_on_host && !binding.is_shape;
      if (is_plain && last) {
        *slot.entry = recall(i);
      } else {
        *slot.entry = bind(i, slot.full_shape);
      }
    }
  }
  is_bound_ = lasts;
}

void Session::enqueue(std::optional<std::int64_t> batch, std::optional<Stream> stream) {
  if (!is_bound_ || has_claims_) check_settings();
  if (const unsigned refits = plan_->refits(); refits != refits_) {
    context_ = plan_->engine().context();
    refits_ = refits;
  }
  if (const std::int64_t items = checked_batch(batch); !is_bound_ || items != resolved_batch_) bind_all(items, stream);
  if (has_open_outputs_) return run_with_open_outputs(stream);
  context_.enqueue(inputs_, outputs_, stream);
}

void Session::run_with_open_outputs(std::optional<Stream> stream) {
  const Tensors results = context_.launch(inputs_, stream);
  context_.synchronise();
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Binding& binding = plan_->bindings()[i];
    if (binding.is_input) continue;
    const Tensor& result = results.at(binding.inner_name);
    slots_[i].actual_shape = result.shape();
    allocate(i, result.shape(), stream);
    plan_->engine().copy(result, bind(i, result.shape()));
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
