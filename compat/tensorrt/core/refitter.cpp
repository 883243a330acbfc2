#include "core/refitter.hpp"

#include <algorithm>

namespace ferrule::tensorrt {
namespace {

std::string role_of(const std::string& key) {
  const std::map<std::string, std::string> roles = {
      {"kernel", "KERNEL"}, {"bias", "BIAS"}, {"shift", "SHIFT"}, {"scale", "SCALE"}, {"weights", "CONSTANT"}};
  return roles.contains(key) ? roles.at(key) : "ANY";
}

/// Whether the lowering made this constant, and not the model or the program.
bool is_made_up(std::string_view name) {
  constexpr std::string_view stem = "constant_";
  return name.starts_with(stem) && name.find_first_not_of("0123456789", stem.size()) == std::string_view::npos;
}

}  // namespace

Refitter::Refitter(std::shared_ptr<Plan> plan) : plan_(std::move(plan)) {
  const std::vector<LayerWeights>& known = plan_->interface().weights;
  for (const auto& [inner, type] : plan_->engine().info().refittable_weights) {
    const auto own = std::ranges::find(known, inner, &LayerWeights::inner_name);
    if (own == known.end()) {
      if (!is_made_up(inner)) entries_.push_back({inner, inner, inner, enumerator_number("WeightsRole", "ANY"), type});
      continue;
    }
    const std::string role = role_of(own->key);
    const std::string name = own->name.empty() ? text(own->layer, " ", role == "ANY" ? own->key : role) : own->name;
    entries_.push_back({inner, name, own->layer, enumerator_number("WeightsRole", role), type});
  }
  if (entries_.empty())
    refuse(ErrorCode::unsupported, "the engine has no weights that can be replaced", "build it with the flag kREFIT");
}

void Refitter::refuse_unknown(const std::string& wanted) const {
  constexpr std::size_t most_listed = 8;
  std::string names;
  for (const Entry& entry : std::span(entries_).first(std::min(entries_.size(), most_listed)))
    names += text(" ", in_quotes(entry.name));
  refuse(ErrorCode::unknown_name, text("the engine has no weights ", wanted),
         text("getAllWeights lists all ", entries_.size(), ", of which the first are", names));
}

const Refitter::Entry& Refitter::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found == entries_.end()) refuse_unknown(in_quotes(name));
  return *found;
}

const Refitter::Entry& Refitter::find(std::string_view layer, int role) const {
  const auto is_it = [&](const Entry& entry) { return entry.layer == layer && entry.role == role; };
  const auto found = std::ranges::find_if(entries_, is_it);
  if (found == entries_.end())
    refuse_unknown(text("k", enumerator_name("WeightsRole", role), " of layer ", in_quotes(layer)));
  return *found;
}

void Refitter::set(const Entry& entry, const Tensor& values) {
  if (values.count() != entry.type.shape.count() || is_real(values.dtype()) != is_real(entry.type.dtype)) {
    refuse(ErrorCode::invalid_shape, text("the new weights ", in_quotes(entry.name), " are ", to_string(values.type())),
           text("give ", entry.type.shape.count(), " values of ", entry.type.dtype));
  }
  const Tensor copy(values.type());
  plan_->engine().copy(values, copy);
  // Several layers may have taken the same weights.
  for (const Entry& each : entries_) {
    if (each.name == entry.name) given_[each.inner_name] = copy.reshaped({copy.count()});
  }
}

void Refitter::unset(std::string_view name) {
  for (const Entry& each : entries_) {
    if (each.name == find(name).name) given_.erase(each.inner_name);
  }
}

Tensor Refitter::get(std::string_view name) const {
  const auto found = given_.find(find(name).inner_name);
  return found != given_.end() ? found->second : Tensor();
}

void Refitter::set_from(const ModelSource& model) {
  const PluginScope scope;
  const Tensors weights = import_source(model, {}).weights();
  for (const Entry& entry : entries_) {
    const auto found = weights.find(entry.name);
    if (found != weights.end()) {
      set(entry, found->second);
    } else if (entry.name == entry.inner_name) {
      refuse(ErrorCode::missing_weights, text("the model has no weights ", in_quotes(entry.name)),
             "export it as the engine's own model was, so that the names agree");
    }
  }
}

void Refitter::refit() { plan_->refit(given_); }

}  // namespace ferrule::tensorrt
