// Runs one recipe on an engine, and judges it by the reference.
#pragma once

#include "recipe.hpp"

namespace ferrule::testing {

struct Setting {
  std::string device = "cpu";
  Precision precision = Precision::fp32;
  /// False for a driver that computes nothing: graphs must then only plan, compile and launch.
  bool checks_values = true;
};

struct Verdict {
  /// Empty if the engine agrees with the reference.
  std::string fault;
  /// It was out of tolerance, and so is the reference when rounding errors are added to it.
  bool is_ill_conditioned = false;
  /// Whether it also ran at other sizes.
  bool was_resized = false;
  /// How the inputs of the last run differed from the recipe's.
  std::string variation;
  std::vector<StepInfo> steps;
};

/// The seed decides the threads, and whether the cost model or chance picks the kernels.
Verdict try_recipe(const Recipe& recipe, const Setting& setting, std::uint64_t seed);

}  // namespace ferrule::testing
