#include "plan/literal.hpp"

#include "graph/define_op.hpp"

namespace ferrule {

Types Literal::infer(const Facts& in) const { return {in.type(0)}; }

void Literal::evaluate(const Arguments& in, Results out) const { copy_elements(in[0], out[0]); }

FERRULE_DEFINE_PLAN_OP(Literal)

}  // namespace ferrule
