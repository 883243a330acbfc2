// Attention that the passes cannot make an Attention of, since it quantises its scores or its weights. See
// kernels/programmed_attention.cuh.
#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/conv_node.hpp"
#include "graph/define_op.hpp"
#include "graph/open_graph.hpp"
#include "ops/matmul.hpp"
#include "ops/normalise.hpp"
#include "ops/reshape.hpp"
#include "passes/match.hpp"

namespace ferrule {

/// after_softmax(softmax(after_scores(Q K', mask))) V, where Q, K and V are what `prologues` make of the first three
/// inputs. The shapes are an Attention's, and the mask is optional.
struct ProgrammedAttention {
  static constexpr std::string_view name = "ProgrammedAttention";
  static constexpr std::size_t mask = 3;
  std::array<Program, 3> prologues;
  /// It has two inputs, even with no mask.
  Program after_scores;
  Program after_softmax;

  void fields(Fields& field) const {
    std::string text = join(after_scores.describe(), " ", after_softmax.describe());
    for (const Program& prologue : prologues) text += " " + prologue.describe();
    field("programs", text);
  }

  Types infer(const Facts& in) const {
    Shape shape = in.shape(0);
    shape[3] = in.shape(2)[3];
    return {{DType::f32, shape}};
  }

  void evaluate(const Arguments& in, Results out) const {
    const auto operand = [&](std::size_t input) { return prologues.at(input).evaluate(std::array{in[input]}); };
    const Tensor keys = Op(matrix_transpose(4)).evaluate(std::array{operand(1)}).front();
    const Tensor product = Op(MatMul{}).evaluate(std::array{operand(0), keys}).front();
    const Tensor scores = after_scores.evaluate(std::array{product, in[mask] ? in[mask] : product});
    const Tensor weights = after_softmax.evaluate(Op(Softmax{.axis = -1}).evaluate(std::array{scores}));
    out[0] = Op(MatMul{}).evaluate(std::array{weights, operand(2)}).front();
  }
};
FERRULE_DEFINE_PLAN_OP(ProgrammedAttention)

namespace cuda {
namespace {

/// A block takes a multiple of this many queries.
constexpr std::int64_t fewest_rows = 16;

std::int64_t shared_bytes(std::int64_t rows, std::int64_t keys, std::int64_t depth, std::int64_t width) {
  const std::int64_t padded = round_up(keys, 16);
  const auto pitch = [](std::int64_t length) { return 2 * round_up(length, 16) + 16; };
  return (rows + padded) * pitch(depth) + padded * pitch(width) + rows * (padded + 4) * 4;
}

std::int64_t shared_bytes(const Step& step, std::int64_t rows) {
  const Shape& keys = step.inputs[1].shape();
  return shared_bytes(rows, keys[2], keys[3], step.outputs[0].shape()[3]);
}

/// The queries of a block. Each block of a head stages all its keys and values, so there are no more than fill the GPU.
std::int64_t share_of(const Step& step, std::int64_t rows, const Properties& properties) {
  const Shape& queries = step.inputs[0].shape();
  const std::int64_t blocks = divide_up(2 * properties.multiprocessors, queries[0] * queries[1]);
  return round_up(divide_up(queries[2], blocks), rows);
}

Recipe recipe_of(const Step& step, std::int64_t rows, std::int64_t threads, const Properties& properties) {
  const ProgrammedAttention& op = *step.op.as<ProgrammedAttention>();
  const std::int64_t share = share_of(step, rows, properties);
  Shape scores = step.outputs[0].shape();
  Shape blocks = scores;
  scores[3] = step.inputs[1].shape()[2];
  blocks[2] = divide_up(scores[2], share);
  Recipe recipe("programmed_attention.cuh");
  recipe.define("ROWS", rows)
      .define("THREADS", threads)
      .define("DEPTH", step.inputs[0].shape()[3])
      .define("WIDTH", blocks[3]);
  recipe.sweep("SPACE", blocks, axis_range(0, 3)).pass(static_cast<std::int32_t>(share));
  recipe.grid(extent_product(blocks, 0, 3), threads).shared_bytes(shared_bytes(step, rows));
  recipe.pass(static_cast<std::int32_t>(scores[2])).pass(static_cast<std::int32_t>(scores[3]));
  std::size_t input = 0;
  for (const auto& [view, function] :
       {std::pair("QUERIES", "before_queries"), {"KEYS", "before_keys"}, {"VALUES", "before_values"}}) {
    recipe.view(view, input_of(step, input), {3, 8}).program(function, op.prologues.at(input), {DType::f32});
    ++input;
  }
  Bound mask = parameter(step, ProgrammedAttention::mask, scores);
  mask.layout = broadcast(mask.layout, scores);
  recipe.view("MASK", mask, {3, 1}).define("HAS_MASK", step.has_input(ProgrammedAttention::mask) ? 1 : 0);
  recipe.program("after_scores", op.after_scores, {DType::f32, DType::f32});
  recipe.program("after_softmax", op.after_softmax, {DType::f32});
  recipe.result(step.epilogue, results_of(step), {3, 4});
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const Shape& queries = step.inputs[0].shape();
  const std::int64_t keys = step.inputs[1].shape()[2];
  std::vector<Candidate> all;
  for (const auto& [rows, threads] :
       {std::pair<std::int64_t, std::int64_t>(fewest_rows, 512), {32, 512}, {32, 256}, {64, 512}}) {
    if (shared_bytes(step, rows) > properties.shared_bytes) break;
    const std::int64_t share = share_of(step, rows, properties);
    const std::int64_t blocks =
        round_up(queries[0] * queries[1] * divide_up(queries[2], share), properties.multiprocessors);
    const std::int64_t instructions = keys * (10 * (queries[3] + step.outputs[0].shape()[3]) + 35 * share);
    const std::int64_t turns = blocks / properties.multiprocessors * (share / rows);
    const double waits = 0.4 * static_cast<double>(turns);
    const double crowding = 2 * shared_bytes(step, rows) > properties.shared_bytes ? 1.5 : 1;
    const double cost = 2 + crowding * (waits + issuing_time(static_cast<double>(blocks * instructions), properties));
    const auto write = [height = rows, count = threads, &properties](const Step& own) {
      const bool fits = shared_bytes(own, height) <= properties.shared_bytes;
      return fits ? std::optional(recipe_of(own, height, count, properties)) : std::nullopt;
    };
    all.push_back(offer_resizable(join("staged", rows, "_", threads), cost, toolkit, step, write));
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<ProgrammedAttention>() || !is_countable(step)) return std::nullopt;
  return Needs{.inputs = {{}, {}, {}, parameter_need(step, ProgrammedAttention::mask)},
               .outputs = {{.preferred = Form::dense}}};
}

/// Whether the kernel can hold every register of the program in FP32.
bool holds(const Graph& graph, const ValueIds& inputs, const Program& program) {
  const auto is_held = [](DType dtype) { return dtype == DType::f32 || is_code(dtype); };
  return std::ranges::all_of(inputs, [&](ValueId input) { return is_held(graph.dtype(input)); }) &&
         std::ranges::all_of(program.instructions, is_held, &Instruction::dtype);
}

/// `second` of the result of `first`. Each has one input.
Program composed(Program first, const Program& second) {
  const int offset = first.result();
  for (Instruction instruction : second.instructions) {
    for (int& operand : instruction.operands) operand += offset;
    first.instructions.push_back(instruction);
  }
  return first;
}

/// `value` as it would be without the programs before it, which may lie behind transposes and reshapes. Those go
/// into `prologue`.
ValueId without_programs(Patch& patch, ValueId value, Program& prologue) {
  constexpr int most_nodes = 12;
  const Graph& graph = patch.graph();
  std::vector<Node> views;
  for (int visited = 0; visited < most_nodes; ++visited) {
    const Node* node = private_producer(graph, value);
    if (node == nullptr || node->keep_fp32) break;
    if (const auto* pointwise = node->op.as<Pointwise>()) {
      const auto own = activation_of(
          graph, {.epilogue = pointwise->program, .extras = {node->inputs.begin() + 1, node->inputs.end()}});
      if (!own || !holds(graph, node->inputs, *own) || graph.shape(node->input(0)) != graph.shape(value)) break;
      prologue = composed(*own, prologue);
    } else if (node->op.is<Transpose>() || only_reshapes(node->op)) {
      views.push_back(*node);
    } else {
      break;
    }
    value = node->input(0);
  }
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    view->inputs[0] = value;
    value = patch.add(view->op, view->inputs);
  }
  return value;
}

/// Nothing unless `node`, which may be null, is an `Operator` in FP32 with four axes.
template <class Operator>
std::optional<Parts> stage_of(const Graph& graph, const Node* node) {
  if (node == nullptr || node->keep_fp32) return std::nullopt;
  Parts parts = parts_of(*node);
  const bool suits = parts.head.is<Operator>() && !parts.head_keeps_fp32 && parts.input(2) == ValueId::none &&
                     graph.dtype(parts.input(0)) == DType::f32 && graph.shape(node->output()).rank() == 4;
  return suits ? std::optional(parts) : std::nullopt;
}

/// The product's epilogue over its result and `mask`, which is its one extra that is no scalar constant, if it has one.
std::optional<Program> masking_of(const Graph& graph, Parts product, ValueId& mask) {
  if (!holds(graph, product.extras, product.epilogue)) return std::nullopt;
  if (product.epilogue.empty()) product.epilogue.instructions = {{.operation = {Function::identity}}};
  const auto found =
      std::ranges::find_if(product.extras, [&](ValueId extra) { return !is_scalar_constant(graph, extra); });
  if (found != product.extras.end()) {
    mask = *found;
    product.epilogue = led_by(led_by(product.epilogue, static_cast<int>(found - product.extras.begin()) + 1), 1);
    product.extras.erase(found);
  } else {
    for (Instruction& instruction : product.epilogue.instructions) {
      for (int& operand : instruction.operands) operand += operand > 0 ? 1 : 0;
    }
  }
  std::optional<Program> program = activation_of(graph, product);
  if (program) program->inputs = 2;
  return program;
}

bool suits_kernel(Graph& graph, const Parts& first, const Parts& last, const Properties& properties) {
  constexpr std::int64_t widest_head = 128;
  const Shape& queries = graph.shape(first.input(0));
  const auto is_head = [&](ValueId operand) {
    const Shape& shape = graph.shape(operand);
    return shape.rank() == 4 && shape[0] == queries[0] && shape[1] == queries[1] && shape.count() > 0 &&
           shape.count() < 1 << 30;
  };
  if (!is_head(first.input(0)) || !is_head(first.input(1)) || !is_head(last.input(1))) return false;
  const std::int64_t depth = queries[3];
  const std::int64_t width = graph.shape(last.input(1))[3];
  if (depth % 8 != 0 || width % 8 != 0 || std::max(depth, width) > widest_head) return false;
  const auto has_depth = [depth](const Shape& shape) { return shape[3] == depth; };
  const auto fits = [depth, width, room = properties.shared_bytes](const Shape& values) {
    return values[3] == width && shared_bytes(fewest_rows, values[2], depth, width) <= room;
  };
  return guard(graph, first.input(0), has_depth) && guard(graph, last.input(1), fits);
}

bool fuse_at(Graph& graph, NodeId id, const Properties& properties) {
  std::optional<Parts> last = stage_of<MatMul>(graph, &graph[id]);
  const Node* normalising = last ? private_producer(graph, last->input(0)) : nullptr;
  const std::optional<Parts> softmax = stage_of<Softmax>(graph, normalising);
  const Node* scoring = softmax ? private_producer(graph, softmax->input(0)) : nullptr;
  const std::optional<Parts> first = stage_of<MatMul>(graph, scoring);
  if (!first || softmax->head.as<Softmax>()->logarithm || normalise_axis(softmax->head.as<Softmax>()->axis, 4) != 3)
    return false;
  ValueId mask = ValueId::none;
  const std::optional<Program> after_scores = masking_of(graph, *first, mask);
  const std::optional<Program> after_softmax = activation_of(graph, *softmax);
  if (!after_scores || !after_softmax || !holds(graph, {}, *after_softmax) ||
      !suits_kernel(graph, *first, *last, properties))
    return false;

  ProgrammedAttention op{.after_scores = *after_scores, .after_softmax = *after_softmax};
  Patch patch(graph, id);
  patch.absorb(*scoring);
  patch.absorb(*normalising);
  const ValueId queries = without_programs(patch, first->input(0), op.prologues[0]);
  const ValueId keys = patch.add(matrix_transpose(4), {without_programs(patch, first->input(1), op.prologues[1])});
  last->inputs = {queries, keys, without_programs(patch, last->input(1), op.prologues[2]), mask};
  if (mask == ValueId::none) last->inputs.pop_back();
  last->head = op;
  return patch.commit({patch.add(last->op(), last->operands())});
}

void rewrite(Graph& graph, const Rewriting& rewriting) {
  const Properties& properties = rewriting.device;
  if (properties.tier == Tier::plain || rewriting.precision != Precision::fp16) return;
  apply_rules(graph, std::array{Rule([&](Graph& edited, NodeId id) { return fuse_at(edited, id, properties); })});
}

const bool registered =
    register_family({.needs = needs, .candidates = candidates, .rewrite = rewrite, .name = "programmed attention"});

}  // namespace
}  // namespace cuda
}  // namespace ferrule
