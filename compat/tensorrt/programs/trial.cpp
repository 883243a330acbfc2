#include <algorithm>
#include <chrono>
#include <fstream>

#include "programs/program.hpp"

namespace ferrule::tensorrt {
namespace {

template <class Body>
double milliseconds_of(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

/// Floats are uniform in [-1, 1). Integers are 0, which is a valid index.
Tensor random_input(const TensorType& type) {
  if (type.dtype > DType::f64) return Tensor(type);
  const Tensor values(DType::f32, type.shape);
  std::uint32_t state = 1;
  for (float& value : values.values<float>()) {
    state = state * 1664525U + 1013904223U;
    value = static_cast<float>(state >> 8) * 0x1p-23F - 1;
  }
  return values.as(type.dtype);
}

}  // namespace

Tensor read_raw(const std::string& path, const TensorType& type) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) refuse(ErrorCode::file_not_found, text(in_quotes(path), " cannot be opened"), "check the path");
  Tensor tensor(type);
  const auto wanted = static_cast<std::streamoff>(tensor.byte_count());
  const std::streamoff size = file.tellg();
  if (size == wanted && file.seekg(0).read(static_cast<char*>(tensor.data()), wanted)) return tensor;
  refuse(ErrorCode::invalid_shape,
         text(in_quotes(path), " has ", size, " bytes, and ", to_string(type), " takes ", wanted),
         "write the bare elements, as NumPy's tofile does");
}

Trial::Trial(const std::shared_ptr<Plan>& plan, const Flags& flags, const Log& log)
    : session_(plan),
      batch_(static_cast<std::int64_t>(flags.number("batch", 1, 1))),
      copies_(!flags.has("noDataTransfers") && plan->memory() != Memory::host),
      host_(plan->bindings().size()),
      device_(host_.size()) {
  for (const auto& [name, shape] : flags.shapes("shapes")) session_.set_shape(plan->index_of(name), shape);
  for (const auto& [name, path] : flags.named("loadInputs")) plan->index_of(name);
  for (int index = 0; index < std::ssize(host_); ++index) {
    if (plan->binding(index).is_input) {
      add_input(index, flags, log);
      continue;
    }
    session_.set_allocator(
        index, [this, index](const Shape& shape, std::size_t /*bytes*/, void* /*current*/, Stream /*stream*/) {
          const auto at = static_cast<std::size_t>(index);
          const TensorType type{session_.plan().binding(index).type.dtype, shape};
          if (!device_[at] || device_[at].type() != type) {
            device_[at] = session_.plan().engine().allocate(type);
            host_[at] = Tensor(type);
          }
          return device_[at].data();
        });
  }
  copy(true);
  run();
}

void Trial::add_input(int index, const Flags& flags, const Log& log) {
  const Plan& plan = session_.plan();
  const Binding& input = plan.binding(index);
  Shape shape = session_.shape(index);
  if (!shape.is_concrete()) shape = plan.profile_shape(index, 0, 1);
  if (!shape.is_concrete()) {
    const Shapes built_for = plan.engine().info().shapes;
    const auto usual = built_for.find(input.inner_name);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] < 0) shape[axis] = usual != built_for.end() && input.order.empty() ? usual->second[axis] : 1;
    }
    if (flags.has("batch") && shape.rank() > 0) shape[0] = batch_;
    log(Severity::warning, text("input ", in_quotes(input.name), " has open extents and no --shapes, so it runs as ",
                                with_crosses(shape)));
  }
  session_.set_shape(index, shape);
  inner_shapes_[input.inner_name] = plan.interface().inner_shape(input, shape, batch_);
  const TensorType type{input.type.dtype, plan.is_implicit() ? with_batch(batch_, shape) : shape};
  const std::map<std::string, std::string> files = flags.named("loadInputs");
  const auto at = static_cast<std::size_t>(index);
  host_[at] = files.contains(input.name) ? read_raw(files.at(input.name), type) : random_input(type);
  device_[at] = plan.engine().allocate(type);
  session_.set_address(index, device_[at].data());
}

void Trial::copy(bool inputs) {
  const Plan& plan = session_.plan();
  for (std::size_t i = 0; i < host_.size(); ++i) {
    if (plan.bindings()[i].is_input != inputs) continue;
    plan.engine().copy(inputs ? host_[i] : device_[i], inputs ? device_[i] : host_[i]);
  }
}

// The first run goes through the context as a program's would; the second is the one that the device's clock sees.
Trial::Times Trial::run() {
  Times times;
  if (copies_) times.to_device = milliseconds_of([&] { copy(true); });
  times.enqueue = milliseconds_of([&] { session_.enqueue(batch_, nullptr); });
  times.host = times.enqueue + milliseconds_of([&] { session_.synchronise(); });
  times.compute = session_.plan().memory() == Memory::host ? times.host : session_.time();
  if (copies_) times.to_host = milliseconds_of([&] { copy(false); });
  return times;
}

Tensor Trial::fetch(int index) const {
  const auto at = static_cast<std::size_t>(index);
  session_.plan().engine().copy(device_[at], host_[at]);
  return host_[at];
}

}  // namespace ferrule::tensorrt
