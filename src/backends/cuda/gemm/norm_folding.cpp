// The rewrite that makes NormedProducts.
#include <algorithm>
#include <cmath>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/normed_product.hpp"
#include "base/elements.hpp"
#include "graph/patch.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"

namespace ferrule::cuda {
namespace {

using enum NormedProduct::Input;

/// A MatMul by constants, with or without an epilogue, or a NormedProduct, in the form of the latter.
struct Product {
  NodeId id;
  NormedProduct op;
  ValueIds inputs;
};

std::optional<Product> product_at(const Graph& graph, NodeId id) {
  if (id == NodeId::none || graph[id].keep_fp32) return std::nullopt;
  const Node& node = graph[id];
  if (const auto* normed = node.op.as<NormedProduct>()) {
    Product product{id, *normed, node.inputs};
    product.inputs.resize(std::max<std::size_t>(node.inputs.size(), first_extra), ValueId::none);
    return product;
  }
  const Parts parts = parts_of(node);
  if (!parts.head.is<MatMul>() || parts.head_keeps_fp32 || !graph.constant(parts.input(weights))) return std::nullopt;
  const auto& [dtype, shape] = graph.type(node.output());
  const Shape& matrix = graph.shape(parts.input(weights));
  // The kernels count rows in 31 bits, and the operator has no other kernel.
  if (matrix.rank() != 2 || shape.rank() > 4 || shape.count() == 0 || shape.count() / shape[-1] >= 1 << 30 ||
      matrix[0] > 1 << 16 || matrix[1] > 1 << 20 || dtype != graph.dtype(parts.input(data)) ||
      (parts.input(bias) != ValueId::none && !graph.constant(parts.input(bias))))
    return std::nullopt;
  Product product{id, {.epilogue = parts.epilogue}, parts.inputs};
  product.inputs.resize(first_extra, ValueId::none);
  product.inputs.insert(product.inputs.end(), parts.extras.begin(), parts.extras.end());
  return product;
}

/// Puts `product` in the place of its node, and gives the new one, which also stands for `absorbed` if that is given.
const Node& replace(Graph& graph, Product product, const Node* absorbed = nullptr) {
  Patch patch(graph, product.id);
  if (absorbed != nullptr) patch.absorb(*absorbed);
  NodeId made = NodeId::none;
  if (product.op.data_norm || product.op.residual_norm || product.op.gives_moments) {
    while (product.inputs.back() == ValueId::none) product.inputs.pop_back();
    made = patch.add_node(product.op, product.inputs);
  } else {
    const auto& all = product.inputs;
    const Parts parts{MatMul{},
                      {all.begin(), all.begin() + (all[bias] != ValueId::none ? 3 : 2)},
                      product.op.epilogue,
                      {all.begin() + first_extra, all.end()}};
    made = patch.add_node(parts.op(), parts.operands());
  }
  ValueIds results = graph[made].outputs;
  results.resize(graph[product.id].outputs.size());
  patch.commit(results);
  return graph[made];
}

/// A norm's scale and shift. The scale is `gain`, a power of two, times factors of at most 1, which leave weights in
/// range.
struct Affine {
  Constant scale;
  Constant shift;
  std::int64_t length = 0;
  double gain = 1;

  static Reals along_row(const Constant& constant, std::int64_t length, double otherwise) {
    Reals values = constant ? read_reals(constant.tensor()) : Reals{otherwise};
    values.resize(static_cast<std::size_t>(length), values.front());
    return values;
  }
  Reals factors() const {
    Reals values = along_row(scale, length, 1);
    for (double& value : values) value /= gain;
    return values;
  }
  Reals shifts() const { return along_row(shift, length, 0); }
  bool is_one_number() const { return !shift && (!scale || scale.type().shape.count() == 1); }
};

std::optional<Affine> affine_of(const Graph& graph, const Node& norm) {
  Affine affine{.length = graph.shape(norm.output())[-1]};
  for (const auto& [input, constant] : {std::pair(norm.input(1), &affine.scale), {norm.input(2), &affine.shift}}) {
    if (input == ValueId::none) continue;
    const Shape& shape = graph.shape(input);
    *constant = graph.constant(input);
    if (!*constant || (shape.count() != 1 && shape.count() != shape[-1])) return std::nullopt;
  }
  double largest = 0;
  for (const double factor : affine.factors()) largest = std::max(largest, std::abs(factor));
  if (!std::isnormal(largest)) return std::nullopt;
  affine.gain = std::exp2(std::ceil(std::log2(largest)));
  return affine;
}

Constant scaled_weights(const Constant& matrix, const Affine& affine) {
  const TensorType type{DType::f32, matrix.type().shape};
  return derived(type, "scaled by a norm", {matrix, affine.scale}, [=] {
    const Tensor given = matrix.tensor().as(DType::f32);
    const Tensor scaled = uninitialised_tensor(type);
    const float* source = static_cast<const float*>(given.data());
    float* target = scaled.values<float>().data();
    for (const double factor : affine.factors()) {
      target = std::transform(source, source + type.shape[1], target,
                              [by = static_cast<float>(factor)](float weight) { return weight * by; });
      source += type.shape[1];
    }
    return scaled;
  });
}

/// `own`, which may be absent, plus the shift: as it is, or through `matrix` if that is given.
Constant shifted_bias(const Constant& own, std::int64_t columns, const Affine& affine, const Constant& matrix) {
  const TensorType type{DType::f32, {columns}};
  return derived(type, "shifted by a norm", {own, affine.shift, matrix}, [=] {
    Reals sums = Affine::along_row(own, columns, 0);
    const Reals shifts = matrix ? weighted_rows(matrix.tensor(), affine.shifts()) : affine.shifts();
    std::ranges::transform(sums, shifts, sums.begin(), std::plus());
    return real_tensor(type, sums);
  });
}

Constant in_type_of(const Graph& graph, ValueId value, const Constant& constant) {
  const DType dtype = graph.dtype(value);
  if (dtype == DType::f32) return constant;
  return derived({dtype, constant.type().shape}, "narrowed", {constant}, [=] { return constant.tensor().as(dtype); });
}

/// A product that reads a value once: as its data, or else as a residual that it adds first.
struct Reader {
  Product product;
  bool multiplies = false;
};

std::optional<std::vector<Reader>> readers_of(const Graph& graph, ValueId value) {
  std::vector<Reader> readers;
  for (const NodeId id : graph[value].readers) {
    const std::optional<Product> product = product_at(graph, id);
    if (!product || std::ranges::count(product->inputs, value) != 1) return std::nullopt;
    const bool multiplies = product->inputs[data] == value;
    const bool adds = without_leading_sum(product->op.epilogue) && product->inputs[first_extra] == value &&
                      graph.shape(value) == graph.shape(graph[id].output());
    if (multiplies ? product->op.data_norm.has_value() : !adds || product->op.residual_norm) return std::nullopt;
    readers.push_back({*product, multiplies});
  }
  return readers;
}

void absorb_affine(Graph& graph, Reader& reader, const Affine& affine) {
  ValueIds& inputs = reader.product.inputs;
  const Constant matrix = graph.constant(inputs[weights]);
  const auto add = [&](const Constant& constant) {
    return graph.add_constant(in_type_of(graph, inputs[data], constant));
  };
  if (affine.shift) {
    inputs[bias] = add(shifted_bias(graph.constant(inputs[bias]), matrix.type().shape[1], affine,
                                    reader.multiplies ? matrix : Constant()));
  }
  if (reader.multiplies && affine.scale) inputs[weights] = add(scaled_weights(matrix, affine));
}

/// With few rows the products are better off as they are. They still take the scale and the shift, so that a decoder's
/// prompts and tokens share their weights.
bool fold_only_affine(Graph& graph, NodeId id, const std::vector<Reader>& readers, const Affine& affine) {
  if (affine.is_one_number() || !std::ranges::all_of(readers, &Reader::multiplies)) return false;
  Patch patch(graph, id);
  const ValueId x = graph[id].input(0);
  patch.commit({patch.add(graph[id].op, {x, patch.constant(scalar_tensor(graph.dtype(x), affine.gain))})});
  for (const Reader& earlier : readers) {
    Reader reader{product_at(graph, earlier.product.id).value_or(earlier.product), true};
    absorb_affine(graph, reader, affine);
    replace(graph, reader.product);
  }
  return true;
}

}  // namespace

bool fold_norm(Graph& graph, NodeId id, Precision precision) {
  constexpr std::int64_t fewest_rows = 32;
  // What is saved is a launch. With many elements, the products' longer epilogues cost as much as the norm's own
  // kernel.
  constexpr std::int64_t most_elements = 1 << 21;
  const Node& node = graph[id];
  const auto* norm = node.op.as<LayerNorm>();
  if (norm == nullptr || node.keep_fp32 || graph.is_output(node.output()) || !(norm->epsilon >= 1e-30)) return false;
  const auto [dtype, shape] = graph.type(node.output());
  const std::optional<Product> source = product_at(graph, graph[node.input(0)].producer);
  if (!source || normalise_axis(norm->axis, shape.rank()) != shape.rank() - 1 || shape[-1] % 64 != 0 ||
      !is_single(dtype) || size_of(operand_type(dtype, precision)) != 2 || shape.count() > most_elements)
    return false;
  const std::optional<Affine> affine = affine_of(graph, node);
  const std::optional<std::vector<Reader>> readers = readers_of(graph, node.output());
  if (!affine || !readers) return false;
  if (shape.count() / shape[-1] < fewest_rows) return fold_only_affine(graph, id, *readers, *affine);

  const RowNorm row_norm{norm->epsilon, norm->centre};
  const Node folded = node;
  Product giver = *source;
  giver.op.gives_moments = true;
  const ValueIds rows_and_moments = replace(graph, giver).outputs;
  // Each replacement changes what the next reader reads.
  for (Reader reader : *readers) {
    reader.product = product_at(graph, reader.product.id).value_or(reader.product);
    auto& [_, op, inputs] = reader.product;
    (reader.multiplies ? op.data_norm : op.residual_norm) = row_norm;
    inputs[reader.multiplies ? data : first_extra] = rows_and_moments[0];
    inputs[reader.multiplies ? data_moments : residual_moments] = rows_and_moments[1];
    inputs[reader.multiplies ? data_gain : residual_gains] = graph.add_constant(
        reader.multiplies ? scalar_tensor(DType::f32, affine->gain)
                          : real_tensor({DType::f32, {shape[-1]}}, Affine::along_row(affine->scale, shape[-1], 1)));
    absorb_affine(graph, reader, *affine);
    replace(graph, reader.product, &folded);
  }
  return true;
}

}  // namespace ferrule::cuda
