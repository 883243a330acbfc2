#include "ops/pool.hpp"

#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "graph/define_op.hpp"
#include "graph/patch.hpp"
#include "ops/convolution.hpp"
#include "ops/quantise.hpp"
#include "plan/fusion.hpp"

namespace ferrule {

/// An average Pool of integer codes less their zero point. The result is FP32.
struct CodePool {
  static constexpr std::string_view name = "CodePool";
  Pool pool;
  std::int64_t zero_point = 0;

  void fields(Fields& field) {
    pool.fields(field);
    field("zero_point", zero_point);
  }
  Types infer(const Facts& in) const {
    const Fact reals{{DType::f32, in.shape(0)}};
    return pool.infer(Facts(std::array{&reals}));
  }
  void evaluate(const Arguments& in, Results out) const {
    const Tensor zero = scalar_tensor(DType::f32, static_cast<double>(zero_point));
    out[0] = Op(pool).evaluate(std::array{dequantised(in[0], scalar_tensor(DType::f32, 1), zero, DType::f32)}).front();
  }
};
FERRULE_DEFINE_PLAN_OP(CodePool)

}  // namespace ferrule

namespace ferrule::cuda {
namespace {

const Pool* pool_of(const Step& step) {
  return step.op.is<CodePool>() ? &step.op.as<CodePool>()->pool : step.op.as<Pool>();
}

/// Each thread makes `rows` x `columns` outputs.
Recipe recipe_of(const Step& step, std::int64_t rows, std::int64_t columns, const Properties& properties) {
  const Pool& pool = *pool_of(step);
  const auto* of_codes = step.op.as<CodePool>();
  const Bound input = input_of(step, 0);
  Shape tiles = step.outputs[0].shape();
  tiles[-2] = divide_up(tiles[-2], rows);
  tiles[-1] = divide_up(tiles[-1], columns);
  Recipe recipe(rows * columns > 1 ? "pool_tile.cuh" : "pool.cuh");
  const Lanes lanes = pass_channel_space(recipe, input.layout, tiles, properties, of_codes != nullptr ? 8 : 16);
  recipe.define("ZERO_POINT", of_codes != nullptr ? of_codes->zero_point : 0);
  pass_window(recipe, pool.axes(input.layout.shape));
  const std::int64_t taps = Shape(pool.kernel).count();
  recipe.define("BATCH", divide_up(taps, divide_up(taps, 13))).define("TILE_Y", rows).define("TILE_X", columns);
  recipe.define("MAXIMUM", pool.mode == Pool::Mode::max ? 1 : 0)
      .define("COUNTS_PADDING", pool.mode == Pool::Mode::average_padded ? 1 : 0);
  recipe.view("INPUT", input, lanes)
      .result(step.epilogue, results_of(step), lanes, of_codes != nullptr ? DType::f32 : input.layout.dtype);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  const std::vector<WindowAxis> axes = pool_of(step)->axes(step.inputs[0].shape());
  const auto cost = [&](std::int64_t loads, std::int64_t outputs) {
    const double each = 8 + 3 * static_cast<double>(loads);
    const double threads = static_cast<double>(step.outputs[0].shape().count()) / static_cast<double>(outputs);
    return moving_time(step, properties) + issuing_time(each * threads, properties) + each / 100;
  };
  const auto tile = [&](std::string name, std::int64_t loads, std::int64_t rows, std::int64_t columns) {
    return offer_resizable(std::move(name), cost(loads, rows * columns), toolkit, step,
                           [=, &properties](const Step& own) { return recipe_of(own, rows, columns, properties); });
  };
  std::vector<Candidate> all{tile("direct", Shape(pool_of(step)->kernel).count(), 1, 1)};
  const auto overlaps = [](const WindowAxis& axis) { return axis.dilation == 1 && axis.stride < axis.kernel; };
  if (axes.size() != 2 || !std::ranges::all_of(axes, overlaps)) return all;
  for (const auto& [rows, columns] : {std::pair{2, 1}, {2, 2}, {4, 2}}) {
    const std::int64_t loads =
        ((rows - 1) * axes[0].stride + axes[0].kernel) * ((columns - 1) * axes[1].stride + axes[1].kernel);
    if (loads > 36) break;
    all.push_back(tile(join("tile", rows, "x", columns), loads, rows, columns));
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  const Pool* pool = pool_of(step);
  if (pool == nullptr) return std::nullopt;
  if (step.op.is<Pool>() && pool->mode != Pool::Mode::max && !is_single(step.inputs[0].model_dtype))
    return std::nullopt;
  return is_countable(pool->axes(step.inputs[0].shape())) ? any_layouts(step) : std::nullopt;
}

/// An average and a 1 x 1 convolution commute, so the average can wait until there are fewer channels.
bool narrow_before_averaging(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  Parts parts = parts_of(node);
  const auto* conv = parts.head.as<Conv>();
  const ValueId pooled = parts.input(0);
  const auto* pool = graph.producer_as<Pool>(pooled);
  if (conv == nullptr || pool == nullptr || pool->mode == Pool::Mode::max || graph.use_count(pooled) != 1) return false;
  const ValueId input = graph.producer(pooled)->input(0);
  const Shape& shape = graph.shape(input);
  const Shape& weights = graph.shape(parts.input(1));
  const bool is_pointwise = std::ranges::all_of(conv->axes(graph.shape(pooled), weights), [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  });
  if (!is_pointwise || shape != graph.shape(pooled) || weights[0] >= shape[1] || !is_single(graph.dtype(input)))
    return false;
  const ValueId bias = parts.input(2);
  if (node.keep_fp32 || parts.head_keeps_fp32 || graph.producer(pooled)->keep_fp32 ||
      (bias != ValueId::none && !graph.constant(bias)))
    return false;

  Patch patch(graph, id);
  patch.absorb(*graph.producer(pooled));
  parts.inputs = {patch.add(*conv, {input, parts.input(1)})};
  parts.head = *pool;
  if (bias != ValueId::none) {
    Shape channels = Shape::filled(shape.rank() - 1, 1);
    channels[0] = weights[0];
    parts.epilogue = preceded_by(Function::add, parts.epilogue);
    parts.extras.push_back(patch.constant(graph.constant(bias).tensor().reshaped(channels)));
  }
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

/// The maximum of a large sliding window, as in spatial pyramid pooling, is that of its rows' maxima.
bool separate_maximum(Graph& graph, NodeId id) {
  Parts parts = parts_of(graph[id]);
  const auto* pool = parts.head.as<Pool>();
  if (pool == nullptr || pool->mode != Pool::Mode::max || pool->kernel.size() != 2) return false;
  if (parts.head_keeps_fp32 != graph[id].keep_fp32 || graph.shape(parts.input(0)).count() == 0) return false;
  const std::vector<WindowAxis> axes = pool->axes(graph.shape(parts.input(0)));
  const auto slides = [](const WindowAxis& axis) {
    return axis.kernel >= 7 && axis.stride == 1 && axis.dilation == 1 && axis.output == axis.input &&
           axis.pad_begin + axis.pad_end + 1 == axis.kernel;
  };
  if (!std::ranges::all_of(axes, slides)) return false;
  const auto along = [&](std::size_t axis) {
    Pool line{.kernel = {1, 1}, .window = {.pads_begin = {0, 0}, .pads_end = {0, 0}}};
    line.kernel[axis] = axes[axis].kernel;
    line.window.pads_begin[axis] = axes[axis].pad_begin;
    line.window.pads_end[axis] = axes[axis].pad_end;
    return line;
  };
  Patch patch(graph, id);
  parts.inputs = {patch.add(along(1), parts.inputs)};
  parts.head = along(0);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

bool read_codes(Graph& graph, NodeId id) {
  Parts parts = parts_of(graph[id]);
  const auto* pool = parts.head.as<Pool>();
  if (pool == nullptr || pool->mode == Pool::Mode::max) return false;
  const std::optional<CentredCodes> input = centred_codes(graph, parts.input(0));
  if (!input) return false;
  parts.head = CodePool{*pool, input->zero_point};
  parts.inputs = {input->codes};
  Patch patch(graph, id);
  return patch.commit({patch.add(parts.op(), parts.operands())});
}

void rewrite(Graph& graph, const Rewriting& /*rewriting*/) {
  apply_rules(graph, std::array{Rule(narrow_before_averaging), Rule(separate_maximum), Rule(read_codes)});
}

const bool registered = register_family({.needs = needs,
                                         .candidates = candidates,
                                         .takes_epilogue = takes_epilogue_on<Pool>,
                                         .rewrite = rewrite,
                                         .name = "pool"});

}  // namespace
}  // namespace ferrule::cuda
