#include "import/tensorflow/frame.hpp"

#include <algorithm>

namespace ferrule::tensorflow {
namespace {

/// map_fn resizes a batch as squeeze(resize(expand_dims(image, 0)), 0).
ValueId batch_resize(Frame& frame, Edge edge) {
  const Structure& structure = frame.outer().structure();
  const Edge resized = structure.input(edge, 0);
  const Edge expanded = structure.input(resized, 0);
  const Edge image = structure.input(expanded, 0);
  const Edge size = structure.input(resized, 1);
  const std::string_view op = structure.op(resized);
  if (structure.op(edge) != "Squeeze" || structure[edge.node].def->integers("squeeze_dims") != Integers{0} ||
      (op != "ResizeBilinear" && op != "ResizeNearestNeighbor" && op != "ResizeBicubic") ||
      structure.op(expanded) != "ExpandDims" || structure.literal(structure.input(expanded, 1)) != Reals{0} ||
      !frame.is_element(image) || !size || !frame.is_uniform(size)) {
    return ValueId::none;
  }
  Builder& b = frame.outer().builder();
  const NodeDef& def = *structure[resized.node].def;
  const ValueIds inputs{frame.all_elements(image), frame.first_trip().demand({size})[0]};
  return b.lower(def.origin(), inputs, 1, [&] { return ValueIds{resize_images(b, def, inputs[0], inputs[1])}; })[0];
}

}  // namespace

Frame::Frame(Scope& outer, const Edges& wanted)
    : outer_(outer),
      structure_(outer.structure()),
      region_(structure_[wanted.front().node].region),
      first_trip_(outer, outer.sheet(), region_),
      limits_(limits()) {
  for (const std::size_t variable : live_variables(wanted)) first_trip_.bind(variable, {initial(variable)});
  Builder& b = outer.builder();
  for (const ValueId limit : first_trip_.demand(limits_)) {
    const ValueId count = b.cast(as_vector(b, limit), DType::i64);
    trips_ = trips_ == ValueId::none ? count : b.binary(Function::min, trips_, count);
  }
  if (trips_ != ValueId::none) trips_ = b.binary(Function::max, trips_, 0);
}

std::vector<std::size_t> Frame::live_variables(const Edges& wanted) const {
  std::vector<std::size_t> nodes = outer_.ancestors(wanted, region_);
  std::erase_if(nodes, [&](std::size_t node) {
    return structure_[node].role != Site::Role::variable || structure_[node].region != region_;
  });
  return nodes;
}

bool Frame::is_counter(Edge edge) const {
  if (!edge || structure_[edge.node].role != Site::Role::variable || structure_[edge.node].region != region_) {
    return false;
  }
  const Edge next = structure_.input(edge, 1);
  return structure_.literal(structure_.input(edge, 0)) == Reals{0} &&
         (structure_.op(next) == "Add" || structure_.op(next) == "AddV2") && structure_.input(next, 0) == edge &&
         structure_.literal(structure_.input(next, 1)) == Reals{1};
}

bool Frame::is_element(Edge edge) const {
  if (!reads_list(structure_.op(edge)) || structure_[edge.node].region != region_) return false;
  const Edge list = structure_.input(edge, list_input(structure_.op(edge)));
  return list && !structure_.is_within(structure_[list.node].region, region_) && is_counter(structure_.input(edge, 1));
}

bool Frame::is_uniform(Edge edge) const {
  bool varies = false;
  outer_.ancestors({edge}, region_, [&](std::size_t node) {
    varies = varies || (structure_[node].role == Site::Role::variable && structure_[node].region == region_);
    return varies || (structure_.op({node}) == "Shape" && is_element(structure_.input({node}, 0)));
  });
  return !varies;
}

/// Empty unless the condition only says that counters are below these.
Edges Frame::limits() const {
  constexpr std::size_t most_tests = 8;
  Edges found;
  Edges tests{structure_.region(region_).condition};
  for (std::size_t i = 0; i < tests.size(); ++i) {
    const Edge left = structure_.input(tests[i], 0);
    const Edge right = structure_.input(tests[i], 1);
    if (structure_.op(tests[i]) == "LogicalAnd" && tests.size() < most_tests) {
      tests.insert(tests.end(), {left, right});
      continue;
    }
    if (structure_.op(tests[i]) != "Less" || !is_counter(left) || !right || !is_uniform(right)) return {};
    if (!is_integer(structure_[structure_.input(left, 0).node].def->dtype("dtype"))) return {};
    if (std::ranges::find(found, right) == found.end()) found.push_back(right);
  }
  return found;
}

ValueId Frame::all_elements(Edge read) {
  Builder& b = outer_.builder();
  const ValueId value = outer_.value(structure_.input(read, list_input(structure_.op(read))));
  if (b.is_placeholder(value)) return value;
  const List* list = outer_.sheet().list(value);
  require(list != nullptr, "a list must be read from a list");
  return slice_between(b, list_elements(b, *list), 0, b.integers({0}), trips_);
}

Edge Frame::only_write(std::size_t variable) const {
  const Edge write = structure_.input({variable}, 1);
  const List* list = outer_.sheet().list(initial(variable));
  if (list == nullptr || list->elements != ValueId::none || list->joined != ValueId::none ||
      !writes_list(structure_.op(write)) || !structure_.input(write, 2) ||
      structure_.input(write, list_input(structure_.op(write))) != Edge{variable} ||
      structure_[write.node].readers.size() != 1) {
    return {};
  }
  const bool is_private = std::ranges::all_of(structure_[variable].readers, [&](std::size_t reader) {
    return reader == write.node || structure_[reader].role == Site::Role::exit;
  });
  return is_private ? write : Edge();
}

List Frame::filled_list(std::size_t variable, ValueId rows) const {
  List list = *outer_.sheet().list(initial(variable));
  const Edge made = structure_.input({variable}, 0);
  const Edge size = structure_.input(made, structure_.op(made) == "TensorArrayV3" ? 0 : 1);
  list.elements = limits_ == Edges{size} ? rows : at_least_rows(outer_.builder(), rows, list.size);
  return list;
}

ValueIds batch_trips(Frame& frame, const Edges& edges) {
  Builder& b = frame.outer().builder();
  ValueIds batches = batch_suppression(frame, edges);
  for (std::size_t i = 0; i < edges.size(); ++i) {
    if (batches[i] != ValueId::none) continue;
    if (!frame.is_uniform(edges[i])) {
      batches[i] = batch_resize(frame, edges[i]);
      continue;
    }
    const ValueId row = frame.first_trip().demand({edges[i]})[0];
    batches[i] = b.expand(row, b.concat({frame.trips(), b.shape_of(row)}));
  }
  return batches;
}

}  // namespace ferrule::tensorflow
