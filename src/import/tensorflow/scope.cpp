#include "import/tensorflow/scope.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/hash.hpp"
#include "import/custom.hpp"
#include "import/tensorflow/layer.hpp"
#include "ops/placeholder.hpp"

namespace ferrule::tensorflow {
namespace {

using Role = Site::Role;

/// UFF puts an underscore before a custom operator's name, and an attribute's type after `_u_`.
std::optional<Custom> find_custom(const NodeDef& def, const ImportOptions& options) {
  LayerAttributes settings;
  for (const Attr& attr : def.attrs) {
    const std::string name(def.op.starts_with('_') ? attr.name.substr(0, attr.name.rfind("_u_")) : attr.name);
    if (attr.texts.size() == 1) settings[name] = std::string(attr.texts[0]);
    if (attr.texts.empty()) settings[name] = custom_setting(attr.integers, attr.reals);
  }
  const auto no_weights = [] { return std::vector<Tensor>(); };
  if (auto chosen = find_replacement(options, std::string(def.name), settings, no_weights)) return chosen;
  std::optional<Custom> custom = Custom::find(def.op);
  if (!custom && def.op.starts_with('_')) custom = Custom::find(def.op.substr(1));
  if (custom) custom->settings = settings;
  return custom;
}

/// For `Session::forecast`. Long texts are tensors.
std::uint64_t kind_of(const NodeDef& def) {
  constexpr std::size_t longest_setting = 64;
  std::uint64_t kind = hash_text(def.op, def.inputs.size());
  for (const Attr& attr : def.attrs) {
    kind = hash_bytes(attr.integers.data(), attr.integers.size() * sizeof(std::int64_t), kind);
    for (const std::string_view text : attr.texts) kind = hash_text(text.substr(0, longest_setting), kind);
  }
  return kind;
}

ValueId refused(Builder& b, const NodeDef& def, const std::string& problem, const std::string& hint) {
  const Origin current = b.origin();
  const ValueIds values =
      b.lower(def.origin(), {}, 1, [&]() -> ValueIds { fail(ErrorCode::unsupported, problem, hint); });
  b.set_origin(current);
  return values[0];
}

}  // namespace

void Session::spend() {
  constexpr std::size_t most_visits_each = 64;
  constexpr std::size_t allowance = 50'000;
  if (++work <= structure.size() * most_visits_each + allowance) return;
  fail(ErrorCode::limit_exceeded,
       join("its conditions, loops and splits pass the limit of ", most_visits_each, " visits to each node"),
       "simplify the model's control flow, or split tensors into fewer parts");
}

ValueId Layer::operator[](std::size_t input) const {
  if (input < inputs.size()) return inputs[input];
  fail(ErrorCode::invalid_model, join("it has ", inputs.size(), " inputs, and needs more"), "export the model again");
}

std::int64_t Layer::integer(std::size_t input, std::string_view role) const {
  const Integers values = integers(input, role);
  require(values.size() == 1, join("the ", role, " must be one number"));
  return values[0];
}

double Layer::real(std::size_t input, std::string_view role) const {
  const Reals values = b.known_reals((*this)[input], role);
  require(values.size() == 1, join("the ", role, " must be one number"));
  return values[0];
}

void refuse_feature(std::string_view feature) {
  fail(ErrorCode::unsupported, join(feature, " is not supported"),
       "choose outputs that do not need this node, or export the model without it");
}

const ValueIds& Scope::outputs(std::size_t node) const {
  static const ValueIds none;
  const auto found = values_.find(node);
  return found != values_.end() ? found->second : none;
}

ValueId Scope::value(Edge edge) {
  const Site& site = structure()[edge.node];
  const ValueIds& own = outputs(edge.node);
  if (std::cmp_less(edge.output, own.size())) return own[static_cast<std::size_t>(edge.output)];
  if (!own.empty()) {
    if (builder().is_placeholder(own[0])) return own[0];
    return refused(builder(), *site.def, join("its output ", edge.output, " is not available"),
                   "export the model for inference");
  }
  if (outer_ == nullptr || site.region == region_) {
    return refused(builder(), *site.def, "it is read from outside its branch or loop", "export the model again");
  }
  const ValueId outside = outer_->value(edge);
  return &outer_->sheet_ == &sheet_ ? outside : sheet_.capture(outside);
}

std::vector<std::size_t> Scope::ancestors(const Edges& edges, std::size_t region,
                                          const std::function<bool(std::size_t)>& stop) const {
  std::vector<std::size_t> nodes;
  std::unordered_set<std::size_t> seen;
  for (Edges pending = edges; !pending.empty();) {
    const Edge edge = pending.back();
    pending.pop_back();
    if (!edge || !structure().is_within(structure()[edge.node].region, region)) continue;
    session_.spend();
    if (!seen.insert(edge.node).second || (stop && stop(edge.node))) continue;
    nodes.push_back(edge.node);
    pending.insert(pending.end(), structure()[edge.node].inputs.begin(), structure()[edge.node].inputs.end());
  }
  std::ranges::sort(nodes, {}, [&](std::size_t node) { return structure()[node].position; });
  return nodes;
}

ValueIds Scope::demand(const Edges& edges) {
  if (region_ != no_node) {
    std::vector<std::size_t> nodes = ancestors(edges, region_, [&](std::size_t node) {
      const Site& site = structure()[node];
      return values_.contains(node) || (site.role == Role::variable && site.region == region_);
    });
    std::erase_if(nodes, [&](std::size_t node) { return structure()[node].region != region_; });
    lower(nodes);
  }
  ValueIds values;
  for (const Edge edge : edges) values.push_back(value(edge));
  return values;
}

void Scope::lower_model() {
  std::vector<std::size_t> nodes = structure().order();
  std::erase_if(nodes, [&](std::size_t node) {
    const Site& site = structure()[node];
    const bool is_control = site.def->op == "Switch" || site.def->op == "NoOp" || site.def->op == "Assert";
    return site.region != 0 || is_control || (site.role == Role::exit && !site.is_read);
  });
  session_.input_count = static_cast<std::size_t>(std::ranges::count_if(nodes, [&](std::size_t node) {
    return structure().op({node}) == "Placeholder" || structure().op({node}) == "PlaceholderV2";
  }));
  for (const std::size_t node : structure().order()) session_.forecast.expect(kind_of(*structure()[node].def));
  lower(nodes);
  sheet_.finish();
  for (const std::size_t node : nodes) {
    const std::string& name = structure()[node].def->name;
    for (std::size_t output = 0; output < outputs(node).size() && name.find('#') == std::string::npos; ++output) {
      const ValueId value = outputs(node)[output];
      if (sheet_.list(value) != nullptr) continue;
      if (output == 0) builder().name(name, value);
      builder().name(join(name, ":", output), value);
    }
  }
}

void Scope::lower(const std::vector<std::size_t>& nodes) {
  const Origin current = builder().origin();
  for (auto first = nodes.begin(); first != nodes.end();) {
    const Site& site = structure()[*first];
    const auto last =
        std::find_if(first, nodes.end(), [&](std::size_t node) { return structure()[node].group != site.group; });
    const std::span<const std::size_t> group(first, last);
    first = last;
    if (site.role != Role::merge && site.role != Role::exit) {
      for (const std::size_t node : group) lower_site(node);
      continue;
    }
    const ValueIds values = builder().lower(site.def->origin(), {}, group.size(), [&] {
      return site.role == Role::merge ? lower_merges(*this, group) : lower_exits(*this, group);
    });
    for (std::size_t i = 0; i < group.size(); ++i) bind(group[i], {values[i]});
  }
  builder().set_origin(current);
}

void Scope::lower_site(std::size_t node) {
  const Site& site = structure()[node];
  Builder& b = builder();
  if (site.role == Role::stranded) {
    return bind(node, {refused(b, *site.def, "its inputs come from branches that do not fit together",
                               "use tf.cond or tf.while_loop, and not Switch and Merge by themselves")});
  }
  Layer layer{.scope = *this, .b = b, .site = node, .def = *site.def};
  for (const Edge input : site.inputs) layer.inputs.push_back(value(input));
  if (site.role == Role::wire) return bind(node, layer.inputs);
  const OperatorRow* row = session_.find(site.def->op);
  if (row == nullptr || row->lower == nullptr) {
    if (const std::optional<Custom> custom = find_custom(*site.def, session_.options)) {
      return bind(node,
                  b.lower(site.def->origin(), layer.inputs, 1, [&] { return add_custom(b, *custom, layer.inputs); }));
    }
    return bind(node, b.unknown(site.def->origin(), layer.inputs, 1, std::string(advice(site.def->op))));
  }
  const std::size_t first = b.graph().value_capacity();
  bind(node, b.lower(site.def->origin(), layer.inputs, 1, [&] {
    const bool has_list = std::ranges::any_of(layer.inputs, [&](ValueId input) { return sheet_.list(input); });
    if (has_list && row->use != Use::list) refuse_feature("a list of tensors as this operator's input");
    return row->lower(layer);
  }));
  session_.forecast.record(kind_of(*site.def), b.graph().value_capacity() - first);
}

}  // namespace ferrule::tensorflow
