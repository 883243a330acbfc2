#include "graph/op.hpp"

#include <map>

#include "graph/define_op.hpp"

namespace ferrule {
namespace {

std::map<std::string_view, const OpInfo*>& registry() {
  static std::map<std::string_view, const OpInfo*> operators;
  return operators;
}

}  // namespace

bool register_op(const OpInfo& info) noexcept { return registry().emplace(info.name, &info).second; }

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const auto& [name, info] : registry()) names.emplace_back(name);
  return names;
}

Op Op::restore(std::string_view name, Attributes attributes) {
  const auto found = registry().find(name);
  if (found == registry().end()) {
    const std::vector<std::string> near = nearest_names(name, op_names());
    fail(ErrorCode::unsupported, join("there is no operator ", quote(name)),
         near.empty() ? "it may belong to a later release of Ferrule" : join("did you mean ", quote_all(near), "?"));
  }
  Op op;
  op.info_ = found->second;
  const std::shared_ptr<void> fresh = op.info_->clone(nullptr);
  Fields fields(attributes, Fields::Direction::restore);
  op.info_->fields(fresh.get(), fields);
  op.op_ = fresh;
  if (!attributes.empty()) {
    fail(ErrorCode::unsupported, join("operator ", name, " has no attribute ", quote(attributes.front().name)),
         join("in this release it is ", op.describe()));
  }
  return op;
}

Attributes Op::attributes() const {
  Attributes attributes;
  Fields fields(attributes, Fields::Direction::save);
  info_->fields(info_->clone(op_.get()).get(), fields);
  return attributes;
}

std::string Op::describe() const { return join(name(), "(", to_string(attributes()), ")"); }

Types Op::infer(const Facts& inputs) const {
  for (std::size_t i = 0; i < inputs.size() && !info_->accepts_unranked; ++i) {
    if (inputs.has(i) && !inputs.shape(i).has_rank()) return {{inputs.dtype(0), Shape::unranked()}};
  }
  Types types = info_->infer(op_.get(), inputs);
  for (const TensorType& type : types) check_tensor_size(type);
  return types;
}

std::vector<Tensor> Op::evaluate(std::span<const Tensor> inputs) const {
  std::vector<Tensor> dense(inputs.size());
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> known(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const Tensor& tensor = dense[i] = inputs[i].as(inputs[i].dtype());
    facts[i].type = tensor.type();
    // Hashing is the cost of a constant, so only inputs that a shape rule may read become one.
    if (is_shape_input(i) || tensor.count() <= longest_partial) facts[i].constant = Constant(tensor);
    known[i] = &facts[i];
  }
  const Types types = infer(Facts(known));
  std::vector<Tensor> outputs;
  bool has_work = false;
  for (const TensorType& type : types) {
    outputs.push_back(type.shape.is_concrete() ? Tensor(type) : Tensor());
    has_work = has_work || type.shape.count() != 0;
  }
  if (has_work) info_->evaluate(op_.get(), Arguments(dense), outputs);
  for (const Tensor& output : outputs) FERRULE_ASSERT(output);
  return outputs;
}

}  // namespace ferrule
