#pragma once

#include "plan/backend.hpp"

namespace ferrule {

/// Gives the plan's arena buffers their offsets, sharing memory between those that are never live together.
/// `Step::after` comes in holding the flow of data. It leaves as the fewest edges that also keep reuse safe.
void place_buffers(Plan& plan, const Backend::Traits& traits);

}  // namespace ferrule
