#include "backends/cuda/gemm/problem.hpp"

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/gemm/operators.hpp"
#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "ops/matmul.hpp"
#include "plan/quantised.hpp"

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
  const Constant scales = problem.is_quantised() ? constant_at(step, weights + 2) : Constant();
  problem.filters.push_back(
      {constant_at(step, weights), constant_at(step, weights + 1), scales, count, problem.columns});
  problem.columns += round_up(count, 32);
  return true;
}

/// As z, y and x. An image is a volume of one plane.
std::vector<WindowAxis> in_three_axes(std::vector<WindowAxis> axes) {
  if (axes.size() == 2) axes.insert(axes.begin(), WindowAxis{});
  return axes;
}

/// Convolutions of one axis have become those of images by now. The corrections for a zero point know no third axis.
bool suits_rank(const Problem& problem, const Shape& shape) {
  return shape.rank() == 4 || (shape.rank() == 5 && !problem.has_zero_point());
}

Term term_of(const Step& step, const Conv& conv, std::size_t input) {
  const auto axes = in_three_axes(conv.axes(step.inputs[input].shape(), step.inputs[input + 1].shape()));
  return {input, step.inputs[input].layout, axes[1], axes[2], axes[0]};
}

Bands bands_of(const Problem& problem, std::int64_t channels, std::int64_t filters, std::int64_t columns) {
  const std::int64_t groups = problem.main.channels() / channels;
  Bands bands{channels, filters, columns, 0, problem.is_quantised() ? 16 : 8};
  for (std::int64_t first = 0; first < groups * filters; first += columns) {
    const std::int64_t end = std::min(divide_up(first + columns, filters), groups) * channels;
    bands.channels = std::max(bands.channels, end - bands.first_channel(first));
  }
  return bands;
}

bool describe_conv(Problem& problem, const Step& step, const Conv& conv) {
  const Shape& shape = step.inputs[1].shape();
  if (!suits_rank(problem, shape)) return false;
  problem.main = term_of(step, conv, 0);
  if (!add_filters(problem, step, 1, shape[0])) return false;
  if (conv.groups == 1) return true;
  // Depthwise convolutions have a kernel of their own.
  if (shape[1] < 2 || shape[0] == 0 || problem.columns > most_columns) return false;
  problem.bands = bands_of(problem, shape[1], shape[0] / conv.groups, 32);
  return true;
}

/// Output `row * stride + phase - pad` sums inputs `row - t` times kernel element `phase + t * stride`. That is a
/// convolution of stride 1 with a set of filters for each phase.
bool describe_transposed(Problem& problem, const Step& step, const ConvTranspose& conv) {
  if (conv.groups != 1 || !suits_rank(problem, step.inputs[0].shape())) return false;
  const bool has_size = !problem.is_quantised() && step.has_input(3);
  if (has_size && !constant_at(step, 3)) return false;
  const Integers wanted = has_size ? read_integers(constant_at(step, 3).tensor()) : Integers();
  const auto axes = in_three_axes(conv.axes(step.inputs[0].shape(), step.inputs[1].shape(), wanted));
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
  problem.main = {0, step.inputs[0].layout, gathering(axes[1]), gathering(axes[2]), gathering(axes[0])};
  problem.scatter_z = axes[0];
  problem.scatter_y = axes[1];
  problem.scatter_x = axes[2];
  if (!add_filters(problem, step, 1, step.inputs[1].shape()[1])) return false;
  problem.phase_columns = round_up(problem.filters[0].count, 8);
  problem.columns = round_up(problem.phase_columns * problem.phases(), 32);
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

bool describe(Problem& problem, const Step& step, const Op& op);

bool describe_quantised(Problem& problem, const Step& step, const QuantisedProduct& quantised) {
  // In a fused operator, other tensors follow the scales.
  if (step.op.is<QuantisedProduct>()) {
    if (step.has_input(QuantisedProduct::weight_zeros)) return false;
    problem.is_dynamic = step.has_input(QuantisedProduct::dynamic_scale);
  }
  problem.a_type = problem.prologue.empty() ? step.inputs[0].model_dtype : problem.prologue.instructions.back().dtype;
  problem.b_type = step.inputs[1].model_dtype;
  problem.zero_point = quantised.input_zero;
  if (!describe(problem, step, quantised.product)) return false;
  // The corrections at the borders grow with the square of the window.
  constexpr std::int64_t most_corrected_taps = 121;
  return !problem.has_zero_point() || problem.main.taps() <= most_corrected_taps;
}

bool describe_weight_only(Problem& problem, const Step& step, const WeightOnlyMatMul& op) {
  const WeightBlocks blocks{op.block, constant_at(step, WeightOnlyMatMul::scales),
                            constant_at(step, WeightOnlyMatMul::zeros)};
  problem.weight_blocks = blocks;
  const Operand& codes = step.inputs[WeightOnlyMatMul::codes];
  const std::int64_t depth = codes.shape()[0];
  // The kernels decode 8 codes at a time, and count those in 31 bits.
  return depth % 8 == 0 && (op.block % 8 == 0 || op.block >= depth) && codes.shape().count() < most_rows &&
         !(is_float8(codes.model_dtype) && blocks.zero_points) && describe_matrix(problem, step);
}

bool describe_siblings(Problem& problem, const Step& step, const SiblingConvs& siblings) {
  problem.epilogue = siblings.activation;
  bool suits = describe(problem, step, siblings.conv);
  for (std::size_t i = 1; suits && i < step.outputs.size(); ++i)
    suits = add_filters(problem, step, 1 + i * parameter_count(siblings.conv), step.outputs[i].shape()[1]);
  return suits;
}

bool describe_sum(Problem& problem, const Step& step, const SummedConvs& sum) {
  if (!describe(problem, step, sum.main)) return false;
  const auto* quantised = sum.shortcut.as<QuantisedProduct>();
  const Op& conv = quantised != nullptr ? quantised->product : sum.shortcut;
  problem.shortcut = term_of(step, *conv.as<Conv>(), sum.shortcut_input());
  problem.columns = 0;
  return add_filters(problem, step, sum.shortcut_input() + 1, problem.filters[0].count);
}

/// `op` is the step's, or one within it.
bool describe(Problem& problem, const Step& step, const Op& op) {
  if (const auto* quantised = op.as<QuantisedProduct>()) return describe_quantised(problem, step, *quantised);
  if (const auto* siblings = op.as<SiblingConvs>()) return describe_siblings(problem, step, *siblings);
  if (const auto* sum = op.as<SummedConvs>()) return describe_sum(problem, step, *sum);
  if (const auto* preactivated = op.as<PreactivatedConv>()) {
    problem.prologue = preactivated->prologue;
    for (std::size_t i = preactivated->first_constant(); i < step.inputs.size(); ++i)
      problem.channel_constants.push_back(constant_at(step, i));
    return describe(problem, step, preactivated->conv);
  }
  if (const auto* pooled = op.as<PooledConv>()) {
    if (!describe(problem, step, pooled->conv)) return false;
    problem.epilogue = pooled->activation;
    problem.pool = pooled->pool.axes({1, 1, problem.main.y.output, problem.main.x.output});
    return true;
  }
  if (!problem.is_quantised() && problem.prologue.empty() && !is_single(step.inputs[0].model_dtype)) return false;
  if (const auto* conv = op.as<Conv>()) return describe_conv(problem, step, *conv);
  if (const auto* conv = op.as<ConvTranspose>()) return describe_transposed(problem, step, *conv);
  if (const auto* narrow = op.as<WeightOnlyMatMul>()) return describe_weight_only(problem, step, *narrow);
  return op.is<MatMul>() && describe_matrix(problem, step);
}

std::vector<Operand> inputs_of(const Step& step, std::size_t first, std::size_t end) {
  const auto at = [&](std::size_t index) {
    return step.inputs.begin() + static_cast<std::ptrdiff_t>(std::min(index, step.inputs.size()));
  };
  return {at(first), at(end)};
}

std::optional<Problem> normed_problem(const Step& step, const NormedProduct& normed) {
  std::optional<Problem> problem = problem_of({.op = MatMul{},
                                               .inputs = inputs_of(step, 0, NormedProduct::data_moments),
                                               .epilogue = normed.epilogue,
                                               .extras = inputs_of(step, NormedProduct::first_extra, SIZE_MAX),
                                               .outputs = {step.outputs[0]},
                                               .precision = step.precision});
  if (!problem) return std::nullopt;
  problem->first_extra = NormedProduct::first_extra;
  problem->data_norm = normed.data_norm;
  problem->residual_norm = normed.residual_norm;
  problem->data_gain = constant_at(step, NormedProduct::data_gain);
  problem->residual_gains = constant_at(step, NormedProduct::residual_gains);
  problem->gives_moments = normed.gives_moments;
  return problem;
}

/// That of the first convolution, with the second's as its next.
std::optional<Problem> chained_problem(const Step& step, const ChainedConvs& chain) {
  const std::size_t weights = chain.second_parameters();
  Operand middle = step.outputs[0];
  if (!chain.keeps_first) {
    Shape shape = middle.shape();
    shape[1] = step.inputs[weights].shape()[1];
    middle.model_dtype = chain.epilogue.empty() ? step.inputs[0].model_dtype : chain.epilogue.instructions.back().dtype;
    middle.layout = fresh_layout({operand_type(middle.model_dtype, step.precision), shape}, Form::pixels);
  }
  Step second{.op = chain.second,
              .inputs = inputs_of(step, weights, SIZE_MAX),
              .epilogue = chain.activation,
              .outputs = {step.outputs.back()},
              .precision = step.precision};
  second.inputs.insert(second.inputs.begin(), middle);
  std::optional<Problem> next = problem_of(second);
  std::optional<Problem> problem = problem_of({.op = chain.first,
                                               .inputs = inputs_of(step, 0, chain.first_extra),
                                               .epilogue = chain.epilogue,
                                               .extras = inputs_of(step, chain.first_extra, weights),
                                               .outputs = {middle},
                                               .precision = step.precision});
  if (!problem || !next) return std::nullopt;
  problem->next = std::make_shared<const Problem>(std::move(*next));
  problem->first_extra = chain.first_extra;
  problem->stores_result = chain.keeps_first;
  return problem;
}

/// The most taps of a window that can lie beyond one side. Half of them is enough for "same" padding at any size.
std::int64_t border_taps(const WindowAxis& axis) {
  const std::int64_t overhang =
      (axis.output - 1) * axis.stride - axis.pad_begin + (axis.kernel - 1) * axis.dilation - (axis.input - 1);
  const std::int64_t taps = divide_up(std::max({axis.pad_begin, overhang, std::int64_t{0}}), axis.dilation);
  return std::clamp(taps, axis.kernel / 2, axis.kernel);
}

}  // namespace

bool Term::is_matrix() const {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  };
  return is_plain(z) && is_plain(y) && is_plain(x);
}

bool Problem::pads_weights() const {
  const auto lacks_taps = [](const WindowAxis& axis) { return axis.kernel % axis.stride != 0; };
  return bands || lacks_taps(scatter_z) || lacks_taps(scatter_y) || lacks_taps(scatter_x);
}

std::int64_t Problem::promoted_slices() const {
  // Their relative error is 5e-5 after one MMA, 1e-4 after four, and 1e-3 at this depth.
  constexpr std::int64_t deepest_short_sum = 4096;
  if (!is_float8(a_type)) return 0;
  if (precision == Precision::fp32) return 1;
  return summed_channels() * main.taps() > deepest_short_sum ? 4 : 0;
}

double Problem::activation_bytes() const {
  const auto size_in_bytes = [](const Layout& layout) {
    return static_cast<double>(layout.shape.count()) * static_cast<double>(size_of(layout.dtype));
  };
  double bytes = size_in_bytes(main.layout) +
                 (shortcut ? static_cast<double>(rows() * shortcut->channels() * element_bytes()) : 0);
  for (const Layout& output : outputs) bytes += stores_result ? size_in_bytes(output) : 0;
  if (next) bytes += size_in_bytes(next->outputs[0]);
  for (const Layout& extra : extras) bytes += extra.strides[-1] != 0 ? size_in_bytes(extra) : 0;
  return bytes;
}

DType operand_type(DType dtype, Precision precision) {
  if (is_code(dtype)) return dtype;
  if (precision == Precision::bf16) return DType::bf16;
  return precision == Precision::fp16 && dtype != DType::bf16 ? DType::f16 : DType::f32;
}

std::optional<Problem> problem_of(const Step& step) {
  if (step.inputs.size() < 2) return std::nullopt;
  if (const auto* chain = step.op.as<ChainedConvs>()) return chained_problem(step, *chain);
  if (const auto* normed = step.op.as<NormedProduct>()) return normed_problem(step, *normed);
  Problem problem;
  problem.epilogue = step.epilogue;
  const DType data = step.inputs[0].model_dtype;
  // Halves would lose the range of bfloat16.
  problem.precision = step.precision == Precision::fp16 && data == DType::bf16 ? Precision::tf32 : step.precision;
  problem.a_type = problem.b_type = operand_type(is_code(data) ? DType::f32 : data, step.precision);
  if (!describe(problem, step, step.op) || problem.rows() > most_rows || problem.columns > most_columns)
    return std::nullopt;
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
  for (const std::int64_t columns : {64, 96, 128}) {
    problem.bands = bands_of(problem, narrowest.group_channels, narrowest.group_filters, columns);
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
  const DType stored = operand_type(step.outputs[0].model_dtype, problem.precision);
  const Need alike{.form = form, .alignment = 16 / static_cast<std::int64_t>(size_of(stored)), .dtype = stored};
  needs.outputs.assign(step.outputs.size(), step.outputs.size() > 1 ? alike : Need{.preferred = form});
  if (problem.next && problem.stores_result) needs.outputs.back() = {.preferred = form};
  const Need moments{.form = Form::dense, .dtype = DType::f32};
  if (problem.data_norm) needs.inputs[NormedProduct::data_moments] = moments;
  if (problem.residual_norm) needs.inputs[NormedProduct::residual_moments] = moments;
  if (problem.gives_moments) needs.outputs.back() = moments;
  if (problem.is_dynamic) {
    needs.inputs[QuantisedProduct::dynamic_scale] = {.dtype = DType::f32};
    needs.inputs[QuantisedProduct::dynamic_zero] = {};
  }
  for (std::size_t i = 0; i < problem.extras.size(); ++i) {
    const bool is_input = problem.first_extra != 0;
    const Operand& extra = is_input ? step.inputs[problem.first_extra + i] : step.extras[i];
    const bool is_whole = extra.constant && extra.shape().rank() == step.outputs[0].shape().rank();
    (is_input ? needs.inputs[problem.first_extra + i] : needs.extras.emplace_back()) = {is_whole ? form
                                                                                                 : Form::strided};
  }
  return needs;
}

PackedForm::PackedForm(const Problem& problem, Tiling tiling) {
  if (tiling == Tiling::stem) return;
  const auto has_whole_fragments = [](const Filters& filters) { return filters.count % 16 == 0; };
  if (problem.is_quantised() && is_code(problem.outputs[0].dtype) && problem.columns % 64 == 0 && !problem.bands &&
      std::ranges::all_of(problem.filters, has_whole_fragments))
    column_span = 64;
  if (!problem.has_zero_point()) return;
  border_taps_y = border_taps(problem.main.y);
  border_taps_x = border_taps(problem.main.x);
}

bool is_uniform(const Layout& layout) {
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != 0) return false;
  }
  return true;
}

bool KBlocking::folds_taps(const Problem& problem) {
  // A pool is folded only into the kernels for patches.
  return problem.main.channels() * problem.element_bytes() <= 16 && problem.main.taps() >= 9 && !problem.shortcut &&
         problem.pool.empty() && !problem.bands;
}

KBlocking::KBlocking(const Problem& problem, std::int64_t widest_k_block)
    : bytes(problem.splits_operands ? 128 : widest_k_block) {
  const std::int64_t most = std::max(problem.summed_channels(), problem.shortcut ? problem.shortcut->channels() : 0);
  if (!problem.splits_operands && !folds_taps(problem)) {
    while (bytes > 32 && most * problem.element_bytes() <= bytes / 2) bytes /= 2;
  }
  elements = bytes / problem.element_bytes();
  b_bytes = problem.splits_operands ? 6 * elements : bytes;
  if (folds_taps(problem)) {
    steps = blocks = divide_up(problem.main.taps() * 16, bytes);
    return;
  }
  blocks = divide_up(problem.summed_channels(), elements);
  shortcut_blocks = problem.shortcut ? divide_up(problem.shortcut->channels(), elements) : 0;
  steps = blocks * problem.main.taps() + shortcut_blocks;
}

}  // namespace ferrule::cuda
