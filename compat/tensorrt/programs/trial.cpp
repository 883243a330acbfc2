#include <algorithm>
#include <fstream>

#include "cli/terminal.hpp"
#include "cli/timing.hpp"
#include "programs/program.hpp"

namespace ferrule::tensorrt {
namespace {

template <class Body>
double milliseconds_of(const Body& body) {
  const cli::Stopwatch stopwatch;
  body();
  return stopwatch.seconds() * 1000;
}

/// Integers are 0, which is a valid index.
Tensor random_input(const TensorType& type) {
  return is_real(type.dtype) ? cli::random_inputs({{"", type}}, {{"", type.shape}}).at("") : Tensor(type);
}

/// What a pattern with `*` gives, for a name that has no entry of its own.
template <class Map>
std::optional<typename Map::mapped_type> entry_for(const Map& entries, const std::string& name) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return is_named(name, entry.first); });
  if (entries.contains(name)) return entries.at(name);
  return found != entries.end() ? std::optional(found->second) : std::nullopt;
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
      engine_(plan->engine()),
      batch_(flags.count("batch", 1, 1)),
      copies_(!flags.has("noDataTransfers") && plan->memory() != Memory::host),
      host_(plan->bindings().size()),
      device_(host_.size()) {
  session_.select_profile(static_cast<int>(flags.count("useProfile", 0)));
  std::vector<std::string> named;
  for (const auto& [name, shape] : flags.shapes("shapes")) named.push_back(name);
  for (const auto& [name, path] : flags.named("loadInputs")) named.push_back(name);
  for (const std::string& name : named) {
    if (std::ranges::none_of(plan->bindings(), [&](const Binding& each) { return is_named(each.name, name); }))
      plan->index_of(name);
  }
  for (int index = 0; index < std::ssize(host_); ++index) {
    if (plan->binding(index).is_input) {
      add_input(index, flags, log);
      continue;
    }
    session_.set_allocator(
        index, [this, index](const Shape& shape, std::size_t /*bytes*/, void* /*current*/, Stream /*stream*/) {
          const auto at = static_cast<std::size_t>(index);
          const TensorType type{session_.plan().binding(index).type.dtype, shape};
          if (!device_[at] || device_[at].type() != type) allocate(index, Tensor(type));
          return device_[at].data();
        });
  }
  copy(true);
  run(false);
}

void Trial::allocate(int index, const Tensor& host) {
  const auto at = static_cast<std::size_t>(index);
  host_[at] = host;
  device_[at] = session_.plan().binding(index).is_on_host ? Tensor(host.type()) : engine_.allocate(host.type());
}

void Trial::add_input(int index, const Flags& flags, const Log& log) {
  const Plan& plan = session_.plan();
  const Binding& input = plan.binding(index);
  const std::optional<Shape> given = entry_for(flags.shapes("shapes"), input.name);
  Shape shape = given && !input.is_shape ? *given : session_.shape(index);
  if (!shape.is_concrete()) shape = plan.profile_shape(index, session_.profile(), 1);
  if (!shape.is_concrete()) {
    const Shapes built_for = engine_.info().shapes;
    const auto usual = built_for.find(input.inner_name);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] < 0) shape[axis] = usual != built_for.end() && input.order.empty() ? usual->second[axis] : 1;
    }
    if (flags.has("batch") && shape.rank() > 0) shape[0] = batch_;
    log(Severity::warning, text("input ", in_quotes(input.name), " has open extents and no --shapes, so it runs as ",
                                with_crosses(shape)));
  }
  session_.set_shape(index, shape);
  const TensorType type{input.type.dtype, plan.is_implicit() ? with_batch(batch_, shape) : shape};
  const std::optional<std::string> file = entry_for(flags.named("loadInputs"), input.name);
  allocate(index, file ? read_raw(*file, type) : random_input(type));
  session_.set_address(index, device_[static_cast<std::size_t>(index)].data());
  if (!input.is_shape || file) return;
  // For a shape tensor, the flags' "shapes" are its values.
  const Integers values =
      given ? Integers(given->begin(), given->end()) : plan.profile_values(index, session_.profile(), 1);
  session_.set_values(index, values.empty() ? Integers(static_cast<std::size_t>(shape.count()), 1) : values);
}

void Trial::copy(bool inputs) {
  for (std::size_t i = 0; i < host_.size(); ++i) {
    if (session_.plan().bindings()[i].is_input != inputs) continue;
    engine_.copy(inputs ? host_[i] : device_[i], inputs ? device_[i] : host_[i]);
  }
}

Trial::Times Trial::run(bool uses_device_clock) {
  Times times;
  if (copies_) times.to_device = milliseconds_of([&] { copy(true); });
  times.enqueue = milliseconds_of([&] { session_.enqueue(batch_, std::nullopt); });
  times.host = times.enqueue + milliseconds_of([&] { session_.synchronise(); });
  times.compute = uses_device_clock && session_.plan().memory() != Memory::host ? session_.time() : times.host;
  if (copies_) times.to_host = milliseconds_of([&] { copy(false); });
  return times;
}

Tensor Trial::fetch(int index) const {
  const auto at = static_cast<std::size_t>(index);
  engine_.copy(device_[at], host_[at]);
  return host_[at];
}

}  // namespace ferrule::tensorrt
