#include "ops/placeholder.hpp"

#include "graph/define_op.hpp"

namespace ferrule {

Types Placeholder::infer(const Facts& /*in*/) const {
  return Types(static_cast<std::size_t>(std::max<std::int64_t>(outputs, 1)), {DType::f32, Shape::unranked()});
}

void Placeholder::evaluate(const Arguments& /*in*/, Results /*out*/) const {
  if (reason == Reason::refused) throw Exception(error);
  fail(ErrorCode::unsupported, "this layer could not be imported", "choose outputs that do not need it");
}

FERRULE_DEFINE_PLAN_OP(Placeholder)

}  // namespace ferrule
