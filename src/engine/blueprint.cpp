#include "engine/blueprint.hpp"

#include "engine/stage.hpp"
#include "ferrule/error.hpp"

namespace ferrule {

void Blueprint::check_inputs(const Types& types) const {
  if (rules.accept(types)) return (*size_check)(graph, types);
  rules.check_axes(types);
  // Building for this size is good advice only if that would work.
  try {
    (*size_check)(graph, types);
    infer_types(graph, types, new_batch());
  } catch (const Exception& obstacle) {
    if (obstacle.error().code == ErrorCode::internal) throw;
    try {
      rules.check(types, "resize the input, or export the model with dynamic axes: as it is, it cannot follow");
    } catch (Exception& refusal) {
      for (const std::string& place : obstacle.error().places) refusal.add_place(place);
      throw;
    }
  }
  rules.check(types, "resize the input, or build the engine with --shape for this size, which lets those extents vary");
}

}  // namespace ferrule
