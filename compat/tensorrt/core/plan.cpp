#include "core/plan.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace ferrule::tensorrt {
namespace {

// The value is words apart: the greatest batch; the number of bindings, then each one's name, direction, type, shape,
// inner name and order; the number of profiles, then each one's number of inputs with their names and three shapes.
// Names are in quotes, and a list is its length and its numbers.
constexpr const char* metadata_key = "tensorrt_interface";

void write_list(std::ostream& out, std::span<const std::int64_t> numbers) {
  out << ' ' << numbers.size();
  for (const std::int64_t number : numbers) out << ' ' << number;
}

class InterfaceReader {
 public:
  explicit InterfaceReader(const std::string& text) : in_(text) { in_.imbue(std::locale::classic()); }

  Interface read() {
    Interface interface{.max_batch = number(0, most)};
    for (std::int64_t left = number(1, most); left > 0; --left) {
      interface.bindings.push_back({.name = name(),
                                    .is_input = number(0, 1) == 1,
                                    .type = {static_cast<DType>(number(0, last_type)), Shape(list())},
                                    .inner_name = name(),
                                    .order = list()});
    }
    for (std::int64_t left = number(0, most_profiles); left > 0; --left) {
      Profile& profile = interface.profiles.emplace_back();
      for (std::int64_t inputs = number(0, most); inputs > 0; --inputs) {
        for (Shape& shape : profile[name()]) shape = Shape(list());
      }
    }
    return interface;
  }

 private:
  static constexpr std::int64_t most = std::int64_t{1} << 40;
  static constexpr std::int64_t most_profiles = 1024;
  static constexpr auto last_type = static_cast<std::int64_t>(DType::boolean);

  std::int64_t number(std::int64_t low, std::int64_t high) {
    std::int64_t value = 0;
    if (in_ >> value && value >= low && value <= high) return value;
    refuse(ErrorCode::corrupt_file, text("the engine's metadata ", metadata_key, " is damaged"), "build it again");
  }
  std::string name() {
    std::string value;
    in_ >> std::quoted(value);
    return value;
  }
  Integers list() {
    Integers values(static_cast<std::size_t>(number(0, Shape::max_rank)));
    for (std::int64_t& value : values) value = number(-1, most);
    return values;
  }

  std::istringstream in_;
};

/// An engine that was built without this layer has an explicit batch and its own names.
Interface interface_of(const Engine& engine) {
  const Metadata metadata = engine.info().metadata;
  if (const auto found = metadata.find(metadata_key); found != metadata.end()) {
    return InterfaceReader(found->second).read();
  }
  Interface interface;
  for (const TensorInfo& input : engine.inputs())
    interface.bindings.push_back({input.name, true, input.type, input.name});
  for (const TensorInfo& out : engine.outputs()) interface.bindings.push_back({out.name, false, out.type, out.name});
  return interface;
}

}  // namespace

Shape Interface::inner_shape(const Binding& input, const Shape& shape, std::int64_t batch) const {
  return permuted(max_batch > 0 ? with_batch(batch, shape) : shape, input.order);
}

Metadata Interface::to_metadata() const {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << max_batch << ' ' << bindings.size();
  for (const Binding& binding : bindings) {
    out << ' ' << std::quoted(binding.name) << ' ' << binding.is_input << ' ' << static_cast<int>(binding.type.dtype);
    write_list(out, binding.type.shape);
    out << ' ' << std::quoted(binding.inner_name);
    write_list(out, binding.order);
  }
  out << ' ' << profiles.size();
  for (const Profile& profile : profiles) {
    out << ' ' << profile.size();
    for (const auto& [name, shapes] : profile) {
      out << ' ' << std::quoted(name);
      for (const Shape& shape : shapes) write_list(out, shape);
    }
  }
  return {{metadata_key, out.str()}};
}

Plan::Plan(Engine engine, Log log)
    : engine_(std::move(engine)),
      log_(std::move(log)),
      interface_(interface_of(engine_)),
      memory_(engine_.info().device == "cpu" ? Memory::host : Memory::cuda) {
  for (int profile = 0; profile < profile_count(); ++profile) {
    for (const Binding& each : bindings()) {
      names_.push_back(profile == 0 ? each.name : text(each.name, " [profile ", profile, "]"));
    }
  }
  if (memory_ == Memory::host && log_)
    log_(Severity::note, "the engine runs on the CPU, so bindings are host pointers");
}

std::shared_ptr<Plan> Plan::load(std::string_view bytes, const std::string& device, const Log& log) {
  const Engine engine = Engine::load_bytes(bytes, {.device = device, .log = log});
  if (log && engine.info().has_random_weights) log(Severity::warning, "the weights are random, so the results are too");
  return std::make_shared<Plan>(engine, log);
}

int Plan::profile_count() const { return std::max(static_cast<int>(interface_.profiles.size()), 1); }

std::string Plan::list_bindings() const {
  std::string list = "the bindings are";
  for (std::size_t i = 0; i < bindings().size(); ++i) list += text(i > 0 ? ", " : " ", i, " ", in_quotes(names_[i]));
  return list;
}

const Binding& Plan::binding(int index) const {
  if (index >= 0 && index < binding_count()) return bindings()[static_cast<std::size_t>(index) % bindings().size()];
  const std::string unknown = first_unknown_name();
  refuse(ErrorCode::bad_index,
         text("there is no binding ", index,
              index == -1 && !unknown.empty() ? text(", the answer to the unknown name ", in_quotes(unknown)) : ""),
         list_bindings());
}

const std::string& Plan::binding_name(int index) const {
  binding(index);
  return names_[static_cast<std::size_t>(index)];
}

int Plan::index_of(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  if (found != names_.end()) return static_cast<int>(found - names_.begin());
  if (const std::scoped_lock lock(mutex_); first_unknown_name_.empty()) first_unknown_name_ = name;
  refuse(ErrorCode::unknown_name, text("the engine has no input or output ", in_quotes(name)), list_bindings());
}

std::string Plan::first_unknown_name() const {
  const std::scoped_lock lock(mutex_);
  return first_unknown_name_;
}

Shape Plan::profile_shape(int index, int profile, int which) const {
  const Binding& input = binding(index);
  if (profile < 0 || profile >= profile_count() || which < 0 || which > 2 || !input.is_input) {
    refuse(ErrorCode::bad_index, text("there is no profile ", profile, " for ", in_quotes(input.name)),
           text("name an input, and a profile below ", profile_count()));
  }
  if (interface_.profiles.empty()) return input.type.shape;
  const Profile& shapes = interface_.profiles[static_cast<std::size_t>(profile)];
  const auto found = shapes.find(input.name);
  return found != shapes.end() ? found->second[static_cast<std::size_t>(which)] : input.type.shape;
}

}  // namespace ferrule::tensorrt
