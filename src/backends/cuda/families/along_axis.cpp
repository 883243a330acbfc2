// TopK and Cumulative, which both take a tensor a line at a time.
#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/program_source.hpp"
#include "ops/select.hpp"
#include "ops/sequence.hpp"

namespace ferrule::cuda {
namespace {

/// The input and the outputs, with the other axes coalesced and `axis` last.
Bounds lines_of(const Step& step, std::int64_t axis) {
  const int rank = step.inputs[0].shape().rank();
  const int along = normalise_axis(axis, rank);
  Bounds tensors{input_of(step, 0)};
  for (std::size_t output = 0; output < step.outputs.size(); ++output) tensors.push_back(output_of(step, output));
  Shape others;
  for (const std::int64_t other : axis_range(0, rank)) {
    if (other != along) others.push_back(other);
  }
  Bounds lines = tensors;
  for (Bound& line : lines) line.layout = transposed(line.layout, Integers{along});
  return with_axes(coalesced(tensors, others), lines);
}

/// The longest line that TopK ranks by counting. The other way packs a value and its index into 64 bits.
std::int64_t longest_counted(DType dtype) { return size_of(dtype) > 4 ? 16384 : 256; }

bool is_counted(const Step& step) {
  const Layout& input = step.inputs[0].layout;
  return input.shape[static_cast<int>(step.op.as<TopK>()->axis)] <= longest_counted(input.dtype);
}

Launches top_k(const Step& step, const Properties& properties) {
  const TopK& op = *step.op.as<TopK>();
  const Bounds tensors = lines_of(step, op.axis);
  const Shape& shape = tensors[0].layout.shape;
  const std::int64_t length = shape[-1];
  const std::int64_t group = length >= 24 || !is_counted(step) ? 32 : 1;
  const auto stage = [&](int number, std::int64_t each_line) {
    Shape positions = shape;
    positions[-1] = each_line;
    Recipe recipe("top_k.cuh");
    recipe.define("STAGE", number)
        .define("LARGEST", op.largest ? 1 : 0)
        .define("GROUP", group)
        .define("KEY", size_of(tensors[0].layout.dtype) > 4 ? "u64" : "u32")
        .space("SPACE", positions, axis_range(0, shape.rank()));
    recipe.pass(static_cast<std::uint32_t>(length)).pass(static_cast<std::uint32_t>(tensors[1].layout.shape[-1]));
    recipe.pointer({Place::Kind::scratch})
        .view("INPUT", tensors[0], {})
        .view("VALUES", tensors[1], {})
        .view("INDICES", tensors[2], {});
    return number == 2 ? recipe.grid(positions.count(), 512) : recipe.spread(positions.count(), properties);
  };
  if (is_counted(step)) return stage(0, round_up(length, group));
  const std::int64_t groups = divide_up(length, 32);
  return {{stage(1, 32 * groups), stage(2, 1)}, shape.count() / length * groups * 8};
}

Recipe cumulative(const Step& step, const Properties& properties) {
  const Cumulative& op = *step.op.as<Cumulative>();
  const Bounds tensors = lines_of(step, read_integers(step.inputs[1].constant.tensor())[0]);
  const Layout& input = tensors[0].layout;
  const int last = input.shape.rank() - 1;
  const std::int64_t lines = input.shape.count() / input.shape[last];
  const std::int64_t team = input.shape[last] > 8 && (memory_order(input)[-1] == last || lines < 1024) ? 32 : 1;
  const DType total = is_float(input.dtype) ? input.dtype : DType::u64;
  Recipe recipe("cumulative.cuh");
  recipe.define("TEAM", team).define("MODE", static_cast<int>(op.mode)).define("TOTAL", value_type(total));
  recipe.define("EXCLUSIVE", op.exclusive ? 1 : 0).define("REVERSE", op.reverse ? 1 : 0);
  recipe.space("SPACE", input.shape, axis_range(0, last)).pass(static_cast<std::int32_t>(input.shape[last]));
  recipe.view("INPUT", tensors[0], {}).result({}, std::span(tensors).subspan(1), {}, total);
  recipe.spread(lines * team, properties);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const Properties& properties = toolkit.properties();
  if (step.op.is<Cumulative>()) {
    return {offer_resizable("lines", moving_time(step, properties), toolkit, step,
                            [&properties](const Step& own) { return cumulative(own, properties); })};
  }
  const bool counts = is_counted(step);
  return {offer_resizable(counts ? "counted" : "ranked", counts ? 5 : 15, toolkit, step,
                          [counts, &properties](const Step& own) {
                            return is_counted(own) == counts ? std::optional(top_k(own, properties)) : std::nullopt;
                          })};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  const auto* ranks = step.op.as<TopK>();
  if ((ranks == nullptr && !step.op.is<Cumulative>()) || !step.inputs[1].constant) return std::nullopt;
  const auto& [dtype, shape, strides, offset] = step.inputs[0].layout;
  if (shape.count() > INT32_MAX / 2) return std::nullopt;
  if (ranks != nullptr && size_of(dtype) > 4 &&
      shape[normalise_axis(ranks->axis, shape.rank())] > longest_counted(dtype))
    return std::nullopt;
  return Needs{.inputs = {{}, {Form::packed}}};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "along an axis"});

}  // namespace
}  // namespace ferrule::cuda
