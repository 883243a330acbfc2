#include <algorithm>

#include "recipe.hpp"

namespace ferrule::testing {
namespace {

Recipe pruned(Recipe recipe) {
  for (auto index = std::ssize(recipe.layers) - 1; index >= 0; --index) {
    const auto is_needed = [&](Id id) { return recipe.tensors[id].role == Item::Role::result && recipe.is_read(id); };
    if (std::ranges::none_of(recipe.layers[index].outputs, is_needed))
      recipe.layers.erase(recipe.layers.begin() + index);
  }
  return recipe;
}

/// Smaller recipes, the boldest first. No tensor changes its type, so all are valid.
std::vector<Recipe> reductions_of(const Recipe& recipe) {
  std::vector<Recipe> all;
  const auto offer = [&](const std::function<void(Recipe&)>& change) {
    Recipe changed = recipe;
    change(changed);
    changed = pruned(std::move(changed));
    if (changed.describe() != recipe.describe()) all.push_back(std::move(changed));
  };
  for (const Layer& layer : recipe.layers) offer([&](Recipe& changed) { changed.outputs = {layer.outputs[0]}; });
  std::erase_if(all, [&](const Recipe& changed) {
    return changed.layers.size() == recipe.layers.size() && changed.outputs.size() == recipe.outputs.size();
  });
  for (std::ptrdiff_t i = 0; recipe.outputs.size() > 1 && i < std::ssize(recipe.outputs); ++i) {
    offer([&](Recipe& changed) { changed.outputs.erase(changed.outputs.begin() + i); });
  }
  for (const Layer& layer : recipe.layers) {
    const Id result = layer.outputs[0];
    if (layer.outputs.size() == 1) offer([&](Recipe& changed) { changed.tensors[result].role = Item::Role::input; });
    if (recipe.tensors[layer.inputs[0]].value.type() != recipe.tensors[result].value.type()) continue;
    offer([&](Recipe& changed) {
      std::ranges::replace(changed.outputs, result, layer.inputs[0]);
      for (Layer& reader : changed.layers) std::ranges::replace(reader.inputs, result, layer.inputs[0]);
    });
  }
  offer([](Recipe& changed) {
    for (Item& item : changed.tensors) item.open_axes.clear();
  });
  std::ranges::stable_sort(all, {}, [](const Recipe& changed) { return changed.layers.size(); });
  return all;
}

}  // namespace

Recipe shrink(Recipe recipe, std::int64_t attempts, const std::function<bool(const Recipe&)>& fails) {
  for (;;) {
    std::vector<Recipe> smaller = reductions_of(recipe);
    const auto found = std::ranges::find_if(smaller, [&](const Recipe& one) { return attempts-- > 0 && fails(one); });
    if (found == smaller.end()) return recipe;
    recipe = std::move(*found);
  }
}

}  // namespace ferrule::testing
