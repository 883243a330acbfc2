#pragma once

namespace ferrule {

/// How many hardware threads the affinity mask gives this thread. At least 1.
int allowed_cores();

}  // namespace ferrule
