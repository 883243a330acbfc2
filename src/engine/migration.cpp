#include "engine/migration.hpp"

namespace ferrule {
namespace {

/// Format 1's table is format 2's without its later fields, and its operators mean what they did. A quantised model is
/// ordinary arithmetic in it. It may lack the order of the model's inputs, which is plain unless unused ones stand
/// among several others.
void migrate_format_1(Blueprint& blueprint) {
  InputRules& rules = blueprint.rules;
  if (!rules.declared.empty() || (!rules.unused.empty() && rules.visible_inputs().size() != 1)) return;
  for (const TensorInfo& input : rules.visible_inputs()) rules.declared.push_back(input.name);
}

}  // namespace

void migrate(Blueprint& blueprint, std::uint32_t version) {
  if (version < 2) migrate_format_1(blueprint);
}

}  // namespace ferrule
