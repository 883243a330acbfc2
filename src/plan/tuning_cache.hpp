// Tuning results from this user's earlier builds, of any model. Like all tuning results they are only hints.
#pragma once

#include "plan/planner.hpp"

namespace ferrule {

/// Empty if there are none for this device and effort, or if their file is damaged.
Tuning recall_tuning(const Backend::Traits& device, int effort);
/// Adds to them. Where the cache cannot be written, nothing happens.
void remember_tuning(const Backend::Traits& device, int effort, const Tuning& results);

}  // namespace ferrule
