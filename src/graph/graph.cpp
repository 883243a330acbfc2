#include "graph/graph.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "graph/open_graph.hpp"

namespace ferrule {

void Origin::merge(const Origin& later) {
  if (names.empty() && !later.names.empty()) {
    kind = later.kind;
    line = later.line;
  }
  // A long chain that folds into one node would otherwise cost time in the square of its length.
  constexpr std::size_t most_names = 64;
  for (const std::string& name : later.names) {
    if (names.size() < most_names && std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
}

std::string Origin::label() const {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : " + ") + name;
  return text;
}

std::string Node::place() const {
  const std::string_view kind = origin.kind.empty() ? op.name() : origin.kind;
  if (origin.names.empty()) return join("at an unnamed ", kind, " node");
  return join("at node ", quote(origin.label()), " (", kind, ")", origin.line > 0 ? join(", line ", origin.line) : "");
}

ValueId Graph::add_value(ValueInfo info) {
  values_.push_back(std::move(info));
  return static_cast<ValueId>(values_.size() - 1);
}

ValueId Graph::add_input(const std::string& name, const TensorType& type, const std::optional<Shape>& extents) {
  at_place([&] { return join("at input ", quote(name)); }, [&] { check_tensor_size(type); });
  ValueInfo info;
  info.type = type;
  info.name = name;
  info.open_extents = extents;
  inputs_.push_back({name, add_value(std::move(info))});
  return inputs_.back().value;
}

ValueId Graph::add_constant(Constant constant, std::string name) {
  check_tensor_size(constant.type());
  ValueInfo info;
  info.type = constant.type();
  info.constant = std::move(constant);
  info.name = std::move(name);
  return add_value(std::move(info));
}

ValueId Graph::add_constant(const Tensor& tensor, std::string name) {
  return add_constant(Constant(tensor), std::move(name));
}

NodeId Graph::add_node(Op op, ValueIds inputs, Origin origin) {
  while (!inputs.empty() && inputs.back() == ValueId::none) inputs.pop_back();
  const auto id = static_cast<NodeId>(nodes_.size());
  Node node{.op = std::move(op),
            .inputs = std::move(inputs),
            .origin = std::move(origin),
            .position = static_cast<std::int32_t>(id)};
  std::vector<const Fact*> facts;
  facts.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) facts.push_back(input == ValueId::none ? nullptr : &(*this)[input]);
  std::vector<Fact> examples(sizes_ ? facts.size() : 0);
  for (std::size_t i = 0; i < examples.size(); ++i) {
    if (const auto* size_value = producer_as<SizeValue>(node.inputs[i]))
      facts[i] = &(examples[i] = {.type = facts[i]->type, .constant = size_value->example});
  }
  Types types;
  std::optional<Partial> partial;
  try {
    types = node.op.infer(Facts(facts));
    FERRULE_ASSERT(!types.empty());
    const std::int64_t count = types[0].shape.count();
    if (is_integer(types[0].dtype) && count >= 0 && count <= longest_partial) partial = node.op.propagate(Facts(facts));
    if (partial && std::ssize(*partial) != count) partial.reset();
  } catch (Exception& exception) {
    exception.add_place(node.place());
    for (std::size_t i = 0; i < std::min<std::size_t>(facts.size(), 6); ++i) {
      if (facts[i] == nullptr) continue;
      const std::string& name = (*this)[node.inputs[i]].name;
      exception.add_place(join("input ", name.empty() ? join(i) : quote(name), " is ", facts[i]->type));
    }
    throw;
  }
  const std::vector<Shape> open = sizes_ ? follow_extents(*this, node, types) : std::vector<Shape>();
  // What it has from the example would not hold for other sizes.
  if (!open.empty()) partial.reset();
  for (const TensorType& type : types) {
    ValueInfo info;
    info.type = type;
    if (!open.empty()) info.open_extents = open[node.outputs.size()];
    info.producer = id;
    node.outputs.push_back(add_value(std::move(info)));
  }
  edit(node.output()).partial = std::move(partial);
  node.reader_indices.resize(node.inputs.size());
  nodes_.push_back(std::move(node));
  for (std::uint32_t input = 0; input < facts.size(); ++input) {
    if (facts[input] != nullptr) link(id, input);
  }
  return id;
}

void Graph::link(NodeId node, std::uint32_t input) {
  ValueInfo& value = edit(edit(node).inputs[input]);
  edit(node).reader_indices[input] = static_cast<std::uint32_t>(value.readers.size());
  value.readers.push_back(node);
  value.input_indices.push_back(input);
}

void Graph::unlink(NodeId node, std::uint32_t input) {
  // A short list keeps its order. In a long one, the last reader fills the gap.
  constexpr std::uint32_t longest_in_order = 64;
  ValueInfo& value = edit(edit(node).inputs[input]);
  const auto count = static_cast<std::uint32_t>(value.readers.size());
  std::uint32_t gap = edit(node).reader_indices[input];
  for (std::uint32_t next = std::max(gap + 1, count > longest_in_order ? count - 1 : 0); next < count; gap = next++) {
    value.readers[gap] = value.readers[next];
    value.input_indices[gap] = value.input_indices[next];
    edit(value.readers[gap]).reader_indices[value.input_indices[gap]] = gap;
  }
  value.readers.pop_back();
  value.input_indices.pop_back();
}

ValueId Graph::add(Op op, ValueIds inputs, Origin origin) {
  return (*this)[add_node(std::move(op), std::move(inputs), std::move(origin))].output();
}

void Graph::add_output(std::string name, ValueId value) {
  edit(value).output_indices.push_back(static_cast<std::uint32_t>(outputs_.size()));
  outputs_.push_back({std::move(name), value});
}

void Graph::set_outputs(std::vector<Port> outputs) {
  for (const Port& output : std::exchange(outputs_, {})) edit(output.value).output_indices.clear();
  for (Port& output : outputs) add_output(std::move(output.name), output.value);
}

void Graph::set_name(ValueId value, std::string name) { edit(value).name = std::move(name); }
void Graph::set_keep_fp32(NodeId node, bool keep) { edit(node).keep_fp32 = keep; }
void Graph::set_position(NodeId node, std::int32_t position) { edit(node).position = position; }
void Graph::merge_origin(NodeId node, const Origin& other) { edit(node).origin.merge(other); }

std::int64_t Graph::symbol(std::string_view name) {
  const std::int64_t index = std::ranges::find(symbols_, name) - symbols_.begin();
  if (index == std::ssize(symbols_)) symbols_.emplace_back(name);
  return -2 - index;
}

const Node& Graph::operator[](NodeId node) const {
  FERRULE_ASSERT(index_of(node) < nodes_.size());
  return nodes_[index_of(node)];
}

const ValueInfo& Graph::operator[](ValueId value) const {
  FERRULE_ASSERT(index_of(value) < values_.size());
  return values_[index_of(value)];
}

Shape Graph::extents(ValueId value) const {
  const ValueInfo& info = (*this)[value];
  Shape extents = info.open_extents.value_or(info.type.shape);
  for (int axis = 0; info.open_extents && axis < extents.rank(); ++axis) {
    if (extents[axis] < unknown_extent) extents[axis] = sizes_->current({false, extents[axis]}).value;
  }
  return extents;
}

const Constant& Graph::constant(ValueId value) const {
  static const Constant absent;
  return value == ValueId::none ? absent : (*this)[value].constant;
}

const Node* Graph::producer(ValueId value) const {
  if (value == ValueId::none || (*this)[value].producer == NodeId::none) return nullptr;
  return &(*this)[(*this)[value].producer];
}

bool Graph::is_output(ValueId value) const { return value != ValueId::none && !(*this)[value].output_indices.empty(); }

std::size_t Graph::use_count(ValueId value) const {
  return (*this)[value].readers.size() + (*this)[value].output_indices.size();
}

std::vector<NodeId> Graph::order() const {
  std::vector<NodeId> roots;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (nodes_[i].op) roots.push_back(static_cast<NodeId>(i));
  }
  std::ranges::stable_sort(roots, {}, [&](NodeId id) { return nodes_[index_of(id)].position; });

  std::vector<NodeId> sorted;
  std::vector<bool> seen(nodes_.size());
  std::vector<std::pair<NodeId, std::size_t>> path;  // a node, and how many of its inputs have been followed
  const auto enter = [&](NodeId id) {
    if (id == NodeId::none || seen[index_of(id)]) return;
    seen[index_of(id)] = true;
    path.emplace_back(id, 0);
  };
  for (const NodeId root : roots) {
    for (enter(root); !path.empty();) {
      auto& [id, followed] = path.back();
      const ValueIds& inputs = nodes_[index_of(id)].inputs;
      if (followed == inputs.size()) {
        sorted.push_back(id);
        path.pop_back();
      } else if (const ValueId input = inputs[followed++]; input != ValueId::none) {
        enter(values_[index_of(input)].producer);
      }
    }
  }
  return sorted;
}

void Graph::replace_uses(ValueId old_value, ValueId replacement, NodeId first_exempt) {
  if (old_value == replacement) return;
  if (sizes_) keep_alike(*this, old_value, replacement);
  ValueInfo& from = edit(old_value);
  ValueInfo& to = edit(replacement);
  if (to.name.empty()) to.name = from.name;
  const std::vector<NodeId> readers = std::exchange(from.readers, {});
  const std::vector<std::uint32_t> inputs = std::exchange(from.input_indices, {});
  for (std::size_t i = 0; i < readers.size(); ++i) {
    if (first_exempt == NodeId::none || readers[i] < first_exempt) edit(readers[i]).inputs[inputs[i]] = replacement;
    link(readers[i], inputs[i]);
  }
  for (const std::uint32_t output : std::exchange(from.output_indices, {})) {
    outputs_[output].value = replacement;
    to.output_indices.push_back(output);
  }
}

void Graph::remove_if_unused(NodeId node) {
  for (std::vector<NodeId> pending{node}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    Node& dying = edit(id);
    const auto is_used = [&](ValueId value) { return use_count(value) > 0; };
    // Readers mostly go in order, so trying both ends first keeps a node of many outputs from costing their square.
    if (!dying.op || is_used(dying.outputs.back()) || std::ranges::any_of(dying.outputs, is_used)) continue;
    // Nothing may fail between the node's end and its readers' lists.
    pending.reserve(pending.size() + dying.inputs.size());
    dying.op = Op();
    for (std::uint32_t i = 0; i < dying.inputs.size(); ++i) {
      if (dying.inputs[i] == ValueId::none) continue;
      unlink(id, i);
      if (use_count(dying.inputs[i]) > 0) continue;
      ValueInfo& info = edit(dying.inputs[i]);
      if (info.producer != NodeId::none) pending.push_back(info.producer);
      info.constant = Constant();
    }
  }
}

void Graph::remove_dead_code() {
  for (std::size_t i = 0; i < nodes_.size(); ++i) remove_if_unused(static_cast<NodeId>(i));
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].constant && use_count(static_cast<ValueId>(i)) == 0) values_[i].constant = Constant();
  }
}

void Graph::remove_unused_inputs() {
  std::erase_if(inputs_, [&](const Port& input) { return use_count(input.value) == 0; });
}

void Graph::verify() const {
  std::vector<bool> ready(values_.size());
  std::vector<std::size_t> reads(values_.size());
  for (const Port& input : inputs_) ready[index_of(input.value)] = true;
  for (const NodeId id : order()) {
    const Node& node = (*this)[id];
    FERRULE_ASSERT(node.op);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == ValueId::none) continue;
      FERRULE_ASSERT(constant(input) || ready[index_of(input)]);
      FERRULE_ASSERT((*this)[input].readers.at(node.reader_indices[i]) == id);
      ++reads[index_of(input)];
    }
    for (const ValueId output : node.outputs) ready[index_of(output)] = true;
  }
  for (const Port& output : outputs_) FERRULE_ASSERT(constant(output.value) || ready[index_of(output.value)]);
  for (std::size_t i = 0; i < values_.size(); ++i) FERRULE_ASSERT(reads[i] == values_[i].readers.size());
}

std::uint64_t Graph::fingerprint() const {
  std::vector<std::uint64_t> hashes(values_.size());
  const auto hash_of = [&](ValueId value) {
    return value == ValueId::none ? 0 : hashes[index_of(value)] ^ constant(value).id();
  };
  std::uint64_t result = 0;
  for (const Port& input : inputs_)
    result = hashes[index_of(input.value)] = hash_text(to_string(type(input.value)), result);
  for (const NodeId id : order()) {
    const Node& node = (*this)[id];
    std::uint64_t hash = hash_text(node.op.describe());
    for (const ValueId input : node.inputs) hash = hash_combine(hash, hash_of(input));
    for (const ValueId output : node.outputs) hash = hashes[index_of(output)] = hash_combine(hash, 1);
  }
  for (const Port& output : outputs_) result = hash_combine(result, hash_of(output.value));
  return result;
}

std::string Graph::describe() const {
  const auto text_of = [&](ValueId value) {
    if (value == ValueId::none) return std::string("_");
    return constant(value) ? to_string(type(value)) : join("%", index_of(value));
  };
  std::string text;
  for (const Port& input : inputs_)
    text += join(text_of(input.value), " ", type(input.value), " = input ", quote(input.name), "\n");
  for (const NodeId id : order()) {
    const Node& node = (*this)[id];
    for (const ValueId output : node.outputs) text += join(text_of(output), " ", type(output), " ");
    text += join("= ", node.op.describe());
    for (const ValueId input : node.inputs) text += join(" ", text_of(input));
    text += join("  # ", node.origin.label(), "\n");
  }
  for (const Port& output : outputs_) text += join("output ", quote(output.name), " = ", text_of(output.value), "\n");
  return text;
}

}  // namespace ferrule
