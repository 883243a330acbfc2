#pragma once

#include "plan/backend.hpp"

namespace ferrule {

/// Which buffers lie above which. It places the buffers of the same steps at other sizes in one pass.
class ArenaOrder {
 public:
  /// False if an output can no longer take the place of the extra that it overwrites.
  bool place(Plan& plan, const Backend::Traits& traits) const;

 private:
  friend void place_buffers(Plan& plan, const Backend::Traits& traits, ArenaOrder* order);

  struct Slot {
    /// They take turns in it.
    std::vector<int> buffers;
    /// The earlier slots that are in use at the same time.
    std::vector<int> below;
  };
  /// Empty for a plan so long that the order would take more time to find than it saves.
  std::vector<Slot> slots_;
  /// Steps, and the extras that their outputs overwrite.
  std::vector<std::pair<int, int>> overwrites_;
};

/// Gives the plan's arena buffers their offsets, sharing memory between those that are never live together.
/// `Step::after` comes in holding the flow of data. It leaves as the fewest edges that also keep reuse safe.
void place_buffers(Plan& plan, const Backend::Traits& traits, ArenaOrder* order = nullptr);

}  // namespace ferrule
