#include "backends/cuda/gemm/problem.hpp"

#include "backends/cuda/gemm/operators.hpp"
#include "base/arithmetic.hpp"
#include "ops/matmul.hpp"

namespace ferrule::cuda {
namespace {

/// Rows, and the extents that kernels take as 32-bit numbers, stay below this.
constexpr std::int64_t most_rows = (std::int64_t{1} << 31) - 1024;
constexpr std::int64_t most_columns = 1 << 22;

Constant constant_at(const Step& step, std::size_t index) {
  return step.has_input(index) ? step.inputs[index].constant : Constant();
}

bool add_filters(Problem& problem, const Step& step, std::size_t weights, std::int64_t count) {
  if (!constant_at(step, weights) || (step.has_input(weights + 1) && !constant_at(step, weights + 1))) return false;
  problem.filters.push_back({constant_at(step, weights), constant_at(step, weights + 1), count, problem.columns});
  problem.columns += round_up(count, 32);
  return true;
}

Term term_of(const Step& step, const Conv& conv, std::size_t input) {
  const std::vector<WindowAxis> axes = conv.axes(step.inputs[input].shape(), step.inputs[input + 1].shape());
  return {input, step.inputs[input].layout, axes[0], axes[1]};
}

Bands bands_of(std::int64_t groups, std::int64_t channels, std::int64_t filters, std::int64_t columns) {
  Bands bands{channels, filters, columns};
  for (std::int64_t first = 0; first < groups * filters; first += columns) {
    const std::int64_t end = std::min(divide_up(first + columns, filters), groups) * channels;
    bands.channels = std::max(bands.channels, end - bands.first_channel(first));
  }
  return bands;
}

bool describe_conv(Problem& problem, const Step& step, const Conv& conv, std::size_t siblings = 1) {
  const Shape& shape = step.inputs[1].shape();
  if (shape.rank() != 4) return false;
  problem.main = term_of(step, conv, 0);
  for (std::size_t weights = 1; weights < 2 * siblings; weights += 2) {
    if (!add_filters(problem, step, weights, step.inputs[weights].shape()[0])) return false;
  }
  if (conv.groups == 1) return true;
  // Depthwise convolutions have a kernel of their own.
  if (shape[1] < 2 || shape[0] == 0 || problem.columns > most_columns) return false;
  problem.bands = bands_of(conv.groups, shape[1], shape[0] / conv.groups, 32);
  return true;
}

/// Output `row * stride + phase - pad` sums inputs `row - t` times kernel element `phase + t * stride`. That is a
/// convolution of stride 1 with a set of filters for each phase.
bool describe_transposed(Problem& problem, const Step& step, const ConvTranspose& conv) {
  if (conv.groups != 1 || step.inputs[0].shape().rank() != 4) return false;
  if (step.has_input(3) && !constant_at(step, 3)) return false;
  const Integers wanted = step.has_input(3) ? read_integers(constant_at(step, 3).tensor()) : Integers();
  const std::vector<WindowAxis> axes = conv.axes(step.inputs[0].shape(), step.inputs[1].shape(), wanted);
  if (std::ranges::any_of(
          axes, [](const WindowAxis& axis) { return axis.dilation != 1 || axis.pad_begin < 0 || axis.stride > 32; }))
    return false;
  const auto gathering = [](const WindowAxis& axis) {
    const std::int64_t taps = divide_up(axis.kernel, axis.stride);
    return WindowAxis{.input = axis.input,
                      .output = divide_up(axis.output + axis.pad_begin, axis.stride),
                      .kernel = taps,
                      .pad_begin = taps - 1};
  };
  problem.kind = Problem::Kind::transposed;
  problem.main = {0, step.inputs[0].layout, gathering(axes[0]), gathering(axes[1])};
  problem.scatter_y = axes[0];
  problem.scatter_x = axes[1];
  if (!add_filters(problem, step, 1, step.inputs[1].shape()[1])) return false;
  problem.phase_columns = round_up(problem.filters[0].count, 8);
  problem.columns = round_up(problem.phase_columns * axes[0].stride * axes[1].stride, 32);
  return true;
}

/// [a, b, c, columns] as [a, columns, b, c].
Layout as_image(Layout layout) {
  Shape shape = Shape::filled(4 - layout.shape.rank(), 1);
  for (const std::int64_t extent : layout.shape) shape.push_back(extent);
  return transposed(broadcast(layout, shape), Integers{0, 3, 1, 2});
}

bool describe_matrix(Problem& problem, const Step& step) {
  const Shape& weights = step.inputs[1].shape();
  if (extent_product(weights, 0, weights.rank() - 2) != 1 || step.outputs[0].shape().rank() > 4) return false;
  const Layout data = as_image(step.inputs[0].layout);
  problem.kind = Problem::Kind::matrix;
  problem.main = {0, data, {data.shape[2], data.shape[2]}, {data.shape[3], data.shape[3]}};
  return add_filters(problem, step, 1, weights[-1]);
}

bool describe(Problem& problem, const Step& step) {
  if (const auto* conv = step.op.as<Conv>()) return describe_conv(problem, step, *conv);
  if (const auto* conv = step.op.as<ConvTranspose>()) return describe_transposed(problem, step, *conv);
  if (step.op.is<MatMul>()) return describe_matrix(problem, step);
  if (const auto* siblings = step.op.as<SiblingConvs>()) {
    problem.epilogue = siblings->activation;
    return describe_conv(problem, step, siblings->conv, step.outputs.size());
  }
  if (const auto* preactivated = step.op.as<PreactivatedConv>()) {
    problem.prologue = preactivated->prologue;
    for (std::size_t i = PreactivatedConv::first_constant; i < step.inputs.size(); ++i)
      problem.channel_constants.push_back(constant_at(step, i));
    return describe_conv(problem, step, Conv{});
  }
  if (const auto* pooled = step.op.as<PooledConv>()) {
    if (!describe_conv(problem, step, pooled->conv)) return false;
    problem.epilogue = pooled->activation;
    problem.pool = pooled->pool.axes({1, 1, problem.main.y.output, problem.main.x.output});
    return true;
  }
  const auto* sum = step.op.as<SummedConvs>();
  if (sum == nullptr || !describe_conv(problem, step, sum->main)) return false;
  problem.shortcut = term_of(step, sum->shortcut, 3);
  problem.columns = 0;
  return add_filters(problem, step, 4, problem.filters[0].count);
}

}  // namespace

bool Term::is_matrix() const {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  };
  return is_plain(y) && is_plain(x);
}

bool Problem::pads_weights() const {
  return bands || scatter_y.kernel % scatter_y.stride != 0 || scatter_x.kernel % scatter_x.stride != 0;
}

double Problem::activation_bytes() const {
  const auto size_in_bytes = [](const Layout& layout) {
    return static_cast<double>(layout.shape.count()) * static_cast<double>(size_of(layout.dtype));
  };
  double bytes = size_in_bytes(main.layout) +
                 (shortcut ? static_cast<double>(rows() * shortcut->channels() * element_bytes()) : 0);
  for (const Layout& output : outputs) bytes += size_in_bytes(output);
  for (const Layout& extra : extras) bytes += extra.strides[3] != 0 ? size_in_bytes(extra) : 0;
  return bytes;
}

std::optional<Problem> problem_of(const Step& step) {
  if (step.inputs.size() < 2 || !is_float(step.inputs[0].model_dtype) || step.inputs[0].model_dtype == DType::f64)
    return std::nullopt;
  Problem problem;
  problem.epilogue = step.epilogue;
  // Halves would lose the range of bfloat16.
  problem.precision =
      step.precision == Precision::fp16 && step.inputs[0].model_dtype == DType::bf16 ? Precision::tf32 : step.precision;
  problem.a_type = problem.b_type = problem.precision == Precision::fp16 ? DType::f16 : DType::f32;
  if (!describe(problem, step) || problem.rows() > most_rows || problem.columns > most_columns) return std::nullopt;
  if (problem.main.channels() * problem.main.taps() > 1 << 24 ||
      problem.main.layout.shape.count() / problem.main.channels() > most_rows)
    return std::nullopt;
  const auto arranged = [&](const Layout& layout) {
    return problem.kind == Problem::Kind::matrix ? as_image(layout) : layout;
  };
  for (const Operand& output : step.outputs) problem.outputs.push_back(arranged(output.layout));
  for (const Operand& extra : step.extras)
    problem.extras.push_back(arranged(broadcast(extra.layout, step.outputs[0].shape())));
  return problem;
}

std::vector<ProblemHandle> variants_of(Problem problem) {
  std::vector<ProblemHandle> variants = {std::make_shared<Problem>(problem)};
  if (!problem.bands) return variants;
  const Bands narrowest = *problem.bands;
  const std::int64_t groups = problem.main.channels() / narrowest.group_channels;
  for (const std::int64_t columns : {64, 96, 128}) {
    problem.bands = bands_of(groups, narrowest.group_channels, narrowest.group_filters, columns);
    if (columns <= problem.columns && problem.bands->channels <= 2 * narrowest.channels)
      variants.push_back(std::make_shared<Problem>(problem));
  }
  return variants;
}

Needs needs_of(const Step& step, const Problem& problem) {
  const Form form = problem.kind == Problem::Kind::matrix ? Form::rows : Form::pixels;
  Needs needs{.inputs = std::vector<Need>(step.inputs.size(), {.form = Form::packed})};
  needs.inputs[0] = {.form = form, .alignment = 16 / problem.element_bytes(), .dtype = problem.a_type};
  if (problem.shortcut) needs.inputs[problem.shortcut->input] = needs.inputs[0];
  // One piece of code stores all the outputs, so where there are several they must be alike.
  needs.outputs.assign(step.outputs.size(), step.outputs.size() > 1 ? needs.inputs[0] : Need{.preferred = form});
  for (const Operand& extra : step.extras) {
    const bool is_whole = extra.constant && extra.shape().rank() == step.outputs[0].shape().rank();
    needs.extras.push_back({.form = is_whole ? form : Form::strided});
  }
  return needs;
}

bool KBlocking::folds_taps(const Problem& problem) {
  // A pool is folded only into the kernels for patches.
  return problem.main.channels() * problem.element_bytes() <= 16 && problem.main.taps() >= 9 && !problem.shortcut &&
         problem.pool.empty() && !problem.bands;
}

KBlocking::KBlocking(const Problem& problem, std::int64_t widest_k_block) : bytes(widest_k_block) {
  if (folds_taps(problem)) {
    elements = bytes / problem.element_bytes();
    steps = blocks = divide_up(problem.main.taps() * 16, bytes);
    return;
  }
  const std::int64_t most = std::max(problem.summed_channels(), problem.shortcut ? problem.shortcut->channels() : 0);
  while (bytes > 32 && most * problem.element_bytes() <= bytes / 2) bytes /= 2;
  elements = bytes / problem.element_bytes();
  blocks = divide_up(problem.summed_channels(), elements);
  shortcut_blocks = problem.shortcut ? divide_up(problem.shortcut->channels(), elements) : 0;
  steps = blocks * problem.main.taps() + shortcut_blocks;
}

}  // namespace ferrule::cuda
