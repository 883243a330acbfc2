#include "passes/folder.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "ops/reshape.hpp"
#include "ops/views.hpp"

namespace ferrule {
namespace {

Types infer(const Op& op, const std::vector<Constant>& inputs) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> present(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    facts[i] = {.type = inputs[i].type(), .constant = inputs[i]};
    present[i] = &facts[i];
  }
  return op.infer(Facts(present));
}

std::vector<Tensor> evaluate(const Op& op, const std::vector<Constant>& inputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Constant& input : inputs) tensors.push_back(input ? input.tensor() : Tensor());
  return op.evaluate(tensors);
}

double bytes_of(const TensorType& type) {
  return static_cast<double>(type.shape.count()) * static_cast<double>(size_of(type.dtype));
}

bool is_trifle(const TensorType& type) { return type.shape.count() <= Folder::trifle; }

}  // namespace

std::vector<Constant> Folder::fold(const Op& op, const std::vector<Constant>& inputs, double lasting_bytes) {
  const Types types = infer(op, inputs);
  double before = 0;
  double after = 0;
  for (const Constant& input : inputs) before += input ? bytes_of(input.type()) : 0;
  for (const TensorType& type : types) after += bytes_of(type);
  // A plan may widen quantised weights, and holds masks and position tables that depend on its extents.
  const double limit = purpose_ == Purpose::engine ? std::max(before, 0x1p20) : std::max(8 * before, 0x1p24);
  if (after > limit || (purpose_ == Purpose::engine && op.is<Expand>() && !is_trifle(types[0]))) return {};
  // Many folds that are each allowed must not add up to any size. Shape arithmetic is always done.
  const double growth = after - (purpose_ == Purpose::engine ? before - lasting_bytes : 8 * before);
  if (growth > 0 && !std::ranges::all_of(types, is_trifle)) {
    if (growth_ + growth > (purpose_ == Purpose::engine ? 0x1p28 : 0x1p30)) return {};
    growth_ += growth;
  }
  return compute(op, inputs, types);
}

Constant Folder::apply(const Op& op, const std::vector<Constant>& inputs) {
  return compute(op, inputs, infer(op, inputs)).front();
}

Constant Folder::reshape(const Constant& constant, const Shape& shape) {
  if (constant.type().shape == shape) return constant;
  if (purpose_ == Purpose::engine) return Constant(constant.tensor().reshaped(shape));
  return apply(Reshape{.allow_zero = true}, {constant, Constant(shape_tensor(shape))});
}

std::vector<Constant> Folder::compute(const Op& op, const std::vector<Constant>& inputs, const Types& types) {
  // Fetching repeats shared work and recurses, so a long history is cut short.
  constexpr std::size_t highest_cost = 64;
  std::size_t cost = 1;
  bool is_trivial = std::ranges::all_of(types, is_trifle);
  for (const Constant& input : inputs) {
    is_trivial = is_trivial && (!input || is_trifle(input.type()));
    if (input.is_deferred() && costs_.contains(input.id())) cost += costs_[input.id()];
  }
  const bool sizes_known = std::ranges::all_of(types, &Shape::is_concrete, &TensorType::shape);
  std::vector<Constant> results;
  if (purpose_ == Purpose::engine || is_trivial || !sizes_known || cost > highest_cost) {
    for (const Tensor& tensor : evaluate(op, inputs)) results.emplace_back(tensor);
    return results;
  }
  std::uint64_t id = hash_text(op.describe());
  for (const Constant& input : inputs) id = hash_combine(id, input.id());
  for (std::size_t i = 0; i < types.size(); ++i) {
    results.push_back(Constant::deferred(types[i], hash_combine(id, i), [=] { return evaluate(op, inputs)[i]; }));
    costs_[results.back().id()] = cost;
  }
  return results;
}

Tensor shape_tensor(const Shape& shape) { return integer_tensor(Integers(shape.begin(), shape.end())); }

}  // namespace ferrule
