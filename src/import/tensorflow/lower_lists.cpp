// TensorArray and TensorList. A list is one stacked tensor; an array's handle means nothing, and its flow is the list.
#include "import/tensorflow/layer.hpp"
#include "ops/indexing.hpp"

namespace ferrule::tensorflow {
namespace {

bool is_array(std::string_view op) { return op.starts_with("TensorArray"); }

List list_of(Layer& node) {
  const List* list = node.scope.sheet().list(node[is_array(node.def.op) ? node.inputs.size() - 1 : 0]);
  require(list != nullptr, "it must be given a list of tensors");
  return *list;
}

ValueIds give(Layer& node, const List& list) { return {node.scope.sheet().add_list(list)}; }

/// Whether `edge` is 0, 1, 2 and so on. Such indices are how a whole array is stacked and unstacked.
bool counts_from_zero(const Structure& structure, Edge edge) {
  if (const std::optional<Reals> values = structure.literal(edge)) {
    const Integers expected = count_up(0, std::ssize(*values));
    return *values == Reals(expected.begin(), expected.end());
  }
  return structure.op(edge) == "Range" && structure.literal(structure.input(edge, 0)) == Reals{0} &&
         structure.literal(structure.input(edge, 2)) == Reals{1};
}

ValueId length_of(Builder& b, const List& list) {
  if (list.joined != ValueId::none) refuse_feature("the length of a list whose elements differ in shape");
  return list.elements != ValueId::none ? b.extent(list.elements, 0) : list.size;
}

ValueIds new_array(Layer& node) {
  const ValueId list = give(node, {.size = as_vector(node.b, node.int64s(0)),
                                   .element = {node.def.dtype("dtype"), node.def.shape("element_shape")},
                                   .grows = node.def.flag("dynamic_size")})[0];
  return {list, list};
}

ValueIds new_list(Layer& node) {
  Builder& b = node.b;
  List list{.size = as_vector(b, node.int64s(1)), .element = {node.def.dtype("element_dtype"), Shape::unranked()}};
  if (b.graph().shape(node[0]).rank() != 1) return give(node, list);
  if (const Tensor known = b.known(node[0])) {
    list.element.shape = Shape();
    for (const std::int64_t extent : read_integers(known)) {
      list.element.shape.push_back(std::max(extent, unknown_extent));
    }
  } else {
    list.element_shape = node.int64s(0);
  }
  return give(node, list);
}

List unstacked(Builder& b, ValueId x) {
  return {.elements = x, .size = b.extent(x, 0), .element = {b.dtype(x), Shape::unranked()}};
}

ValueIds from_tensor(Layer& node) { return give(node, unstacked(node.b, node[0])); }

ValueIds scatter(Layer& node) {
  const List list = list_of(node);
  const Structure& structure = node.scope.structure();
  if (list.elements == ValueId::none && counts_from_zero(structure, structure.input({node.site}, 1))) {
    return give(node, unstacked(node.b, node[2]));
  }
  return give(node, scatter_into(node.b, list, node[1], node[2]));
}

ValueIds write(Layer& node) {
  List list = list_of(node);
  list.grows = list.grows || node.def.flag("resize_if_index_out_of_bounds");
  return give(node, scatter_into(node.b, list, as_vector(node.b, node[1]), node.b.unsqueeze(node[2], {0})));
}

ValueIds read(Layer& node) { return {node.b.gather(list_elements(node.b, list_of(node)), node[1])}; }
ValueIds stack_all(Layer& node) { return {list_elements(node.b, list_of(node))}; }
ValueIds length(Layer& node) { return {node.b.cast(as_scalar(node.b, length_of(node.b, list_of(node))), DType::i32)}; }

ValueIds gather(Layer& node) {
  const Structure& structure = node.scope.structure();
  const Edge indices = structure.input({node.site}, 1);
  if (!counts_from_zero(structure, indices)) return read(node);
  Builder& b = node.b;
  const ValueId elements = list_elements(b, list_of(node));
  const Edge count = structure.input(indices, 1);
  const Edge list = structure[node.site].inputs.back();
  if (structure.op(count) == "TensorArraySizeV3" && structure[count.node].inputs.back() == list) return {elements};
  return {slice_between(b, elements, 0, b.integers({0}), b.shape_of(node[1]))};
}

ValueIds concat(Layer& node) {
  const List list = list_of(node);
  return {list.joined != ValueId::none ? list.joined : merge_axes(node.b, list_elements(node.b, list), 0, 2)};
}

constexpr auto rows = std::to_array<OperatorRow>({
    {"TensorArrayConcatV3", concat, Use::list},
    {"TensorArrayGatherV3", gather, Use::list},
    {"TensorArrayReadV3", read, Use::list},
    {"TensorArrayScatterV3", scatter, Use::list},
    {"TensorArraySizeV3", length, Use::list},
    {"TensorArrayV3", new_array},
    {"TensorArrayWriteV3", write, Use::list},
    {"TensorListConcatV2", concat, Use::list},
    {"TensorListFromTensor", from_tensor},
    {"TensorListGather", read, Use::list},
    {"TensorListGetItem", read, Use::list},
    {"TensorListLength", length, Use::list},
    {"TensorListReserve", new_list},
    {"TensorListSetItem", write, Use::list},
    {"TensorListStack", stack_all, Use::list},
});

}  // namespace

OperatorRows list_operators() { return rows; }

bool reads_list(std::string_view op) { return op == "TensorArrayReadV3" || op == "TensorListGetItem"; }
bool writes_list(std::string_view op) { return op == "TensorArrayWriteV3" || op == "TensorListSetItem"; }

std::size_t list_input(std::string_view op) {
  if (!is_array(op)) return 0;
  return reads_list(op) ? 2 : 3;
}

ValueId list_elements(Builder& b, const List& list, ValueId values) {
  if (list.elements != ValueId::none) return list.elements;
  if (list.joined != ValueId::none) refuse_feature("indexing a list whose elements differ in shape");
  ValueId shape = values != ValueId::none ? b.shape_of(values, 1) : list.element_shape;
  if (shape == ValueId::none) {
    if (!list.element.shape.is_concrete()) refuse_feature("reading a list before its elements' shape is known");
    shape = b.integers(Integers(list.element.shape.begin(), list.element.shape.end()));
  }
  return filled(b, list.element.dtype, 0, b.concat({list.size, shape}));
}

List scatter_into(Builder& b, List list, ValueId indices, ValueId values) {
  ValueId elements = list_elements(b, list, values);
  indices = b.cast(indices, DType::i64);
  if (list.grows) {
    const ValueId needed = b.binary(Function::add, b.reduce(Reduce::Mode::max, indices, {0}, true), 1);
    elements = at_least_rows(b, elements, needed);
  }
  list.elements = b.add(ScatterND{}, {elements, b.unsqueeze(indices, {1}), values});
  return list;
}

ValueId at_least_rows(Builder& b, ValueId x, ValueId count) {
  return pad_axis(b, x, 0, b.integers({0}), b.binary(Function::max, difference(b, count, b.extent(x, 0)), 0));
}

}  // namespace ferrule::tensorflow
