// Literal and Range: tensors that follow from the input sizes, which come in the kernels' parameters.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/program_source.hpp"
#include "ops/sequence.hpp"
#include "plan/literal.hpp"

namespace ferrule::cuda {
namespace {

Recipe literal(const Step& step) {
  const Tensor elements = step.inputs[0].constant.tensor().as(step.outputs[0].layout.dtype);
  std::vector<char> bytes(std::bit_ceil(std::max<std::size_t>(elements.byte_count(), 32)));
  std::memcpy(bytes.data(), elements.data(), elements.byte_count());
  Recipe recipe("literal.cuh");
  recipe.define("BYTES", std::ssize(bytes)).pass_all(std::span(bytes));
  recipe.pass(static_cast<std::uint32_t>(elements.byte_count())).grid(1, 32);
  return recipe;
}

Recipe range(const Step& step, const Properties& properties) {
  const Layout& output = step.outputs[0].layout;
  Recipe recipe("range.cuh");
  recipe.define("TYPE", storage_type(output.dtype)).define("NUMBER", is_float(output.dtype) ? "double" : "i64");
  for (const std::size_t input : {0, 2}) {
    const Tensor number = step.inputs[input].constant.tensor();
    is_float(output.dtype) ? recipe.pass(read_reals(number)[0]) : recipe.pass(read_integers(number)[0]);
  }
  recipe.pass(static_cast<std::uint32_t>(output.shape.count())).spread(output.shape.count(), properties);
  return recipe;
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  const auto write = [&toolkit](const Step& own) {
    Recipe recipe = own.op.is<Range>() ? range(own, toolkit.properties()) : literal(own);
    recipe.pointer(output_of(own, 0).place);
    return recipe;
  };
  return {offer_resizable("parameters", moving_time(step, toolkit.properties()), toolkit, step, write)};
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if ((!step.op.is<Literal>() && !step.op.is<Range>()) || !is_countable(step)) return std::nullopt;
  if (!std::ranges::all_of(step.inputs, [](const Operand& input) { return bool{input.constant}; })) return std::nullopt;
  Need output{Form::dense};
  const DType dtype = step.outputs[0].model_dtype;
  if (step.op.is<Range>()) output.dtype = is_single(dtype) ? DType::f32 : dtype;
  return Needs{.inputs = std::vector(step.inputs.size(), Need{Form::packed}), .outputs = {output}};
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "size tables"});

}  // namespace
}  // namespace ferrule::cuda
