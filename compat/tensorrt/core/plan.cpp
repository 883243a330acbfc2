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
// Engines of release 1 lack this one: the name; whether it counts data; for each binding, whether it is a shape tensor
// and whether it is on the host; the profiles' values, laid out as their shapes are; the number of weights, and the
// four names of each.
constexpr const char* extras_key = "tensorrt_extras";

void write_list(std::ostream& out, std::span<const std::int64_t> numbers) {
  out << ' ' << numbers.size();
  for (const std::int64_t number : numbers) out << ' ' << number;
}

template <class Profiles>
void write_profiles(std::ostream& out, const Profiles& profiles) {
  out << ' ' << profiles.size();
  for (const auto& profile : profiles) {
    out << ' ' << profile.size();
    for (const auto& [name, lists] : profile) {
      out << ' ' << std::quoted(name);
      for (const auto& list : lists) write_list(out, list);
    }
  }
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
    read_profiles(interface.profiles, [&] { return Shape(list()); });
    return interface;
  }

  void read_extras(Interface& interface) {
    interface.name = name();
    interface.counts_data = number(0, 1) == 1;
    for (Binding& binding : interface.bindings) {
      binding.is_shape = number(0, 1) == 1;
      binding.is_on_host = number(0, 1) == 1;
    }
    read_profiles(interface.profile_values, [&] { return list(most_profiles, INT64_MIN, INT64_MAX); });
    for (std::int64_t left = number(0, most); left > 0; --left) {
      interface.weights.push_back({name(), name(), name(), name()});
      if (!in_) number(0, 0);
    }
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
  Integers list(std::int64_t longest = Shape::max_rank, std::int64_t low = -1, std::int64_t high = most) {
    Integers values(static_cast<std::size_t>(number(0, longest)));
    for (std::int64_t& value : values) value = number(low, high);
    return values;
  }
  template <class Profiles, class Read>
  void read_profiles(Profiles& profiles, const Read& read_list) {
    for (std::int64_t left = number(0, most_profiles); left > 0; --left) {
      auto& profile = profiles.emplace_back();
      for (std::int64_t inputs = number(0, most); inputs > 0; --inputs) {
        for (auto& entry : profile[name()]) entry = read_list();
      }
    }
  }

  std::istringstream in_;
};

/// An engine that was built without this layer has an explicit batch and its own names.
Interface interface_of(const Engine& engine) {
  const Metadata metadata = engine.info().metadata;
  if (const auto found = metadata.find(metadata_key); found != metadata.end()) {
    Interface interface = InterfaceReader(found->second).read();
    if (metadata.contains(extras_key)) InterfaceReader(metadata.at(extras_key)).read_extras(interface);
    return interface;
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
  write_profiles(out, profiles);
  Metadata metadata{{metadata_key, out.str()}};
  out.str("");
  out << std::quoted(name) << ' ' << counts_data;
  for (const Binding& binding : bindings) out << ' ' << binding.is_shape << ' ' << binding.is_on_host;
  write_profiles(out, profile_values);
  out << ' ' << weights.size();
  for (const LayerWeights& each : weights) {
    for (const std::string* word : {&each.inner_name, &each.name, &each.layer, &each.key})
      out << ' ' << std::quoted(*word);
  }
  metadata[extras_key] = out.str();
  return metadata;
}

Plan::Plan(Engine engine, Log log, std::vector<std::shared_ptr<PluginLayer>> old_plugins)
    : engine_(std::move(engine)),
      log_(std::move(log)),
      interface_(interface_of(engine_)),
      memory_(engine_.info().device == "cpu" ? Memory::host : Memory::cuda),
      old_plugins_(std::move(old_plugins)) {
  for (int profile = 0; profile < profile_count(); ++profile) {
    for (const Binding& each : bindings()) {
      names_.push_back(profile == 0 ? each.name : text(each.name, " [profile ", profile, "]"));
    }
  }
  if (memory_ == Memory::host && log_)
    log_(Severity::note, "the engine runs on the CPU, so bindings are host pointers");
}

Plan::~Plan() {
  for (const auto& plugin : old_plugins_) plugin->release();
}

std::shared_ptr<Plan> Plan::load(std::string_view bytes, const LoadOptions& options, const OldPluginFactory& factory) {
  std::vector<std::shared_ptr<PluginLayer>> old_plugins;
  const PluginScope scope([&](const LayerAttributes& attributes) -> std::shared_ptr<PluginLayer> {
    if (!factory || integer_of(attributes, "is_old") == 0) return nullptr;
    auto plugin = factory(text_of(attributes, "layer"), text_of(attributes, "bytes"));
    return plugin ? old_plugins.emplace_back(std::make_shared<PluginLayer>(std::move(plugin), 0)) : nullptr;
  });
  const Engine engine = Engine::load_bytes(bytes, options);
  // An old plugin is configured once, so it must first hear of the greatest batch.
  if (!old_plugins.empty()) engine.outputs({});
  if (options.log && engine.info().has_random_weights)
    options.log(Severity::warning, "the weights or ranges are random, so the results are too");
  return std::make_shared<Plan>(engine, options.log, old_plugins);
}

Engine Plan::engine() const {
  const std::scoped_lock lock(mutex_);
  return engine_;
}

void Plan::refit(const Tensors& weights) {
  Engine other = engine().refit(weights);
  const std::scoped_lock lock(mutex_);
  std::swap(engine_, other);
  ++refits_;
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

Integers Plan::profile_values(int index, int profile, int which) const {
  profile_shape(index, profile, which);
  if (profile >= std::ssize(interface_.profile_values)) return {};
  const ProfileValues& values = interface_.profile_values[static_cast<std::size_t>(profile)];
  const auto found = values.find(binding(index).name);
  return found != values.end() ? found->second[static_cast<std::size_t>(which)] : Integers();
}

}  // namespace ferrule::tensorrt
