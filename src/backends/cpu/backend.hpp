#pragma once

#include "plan/backend.hpp"

namespace ferrule::cpu {

/// `threads` of 0 means the cores this process may use.
std::shared_ptr<Backend> make_backend(int threads);

}  // namespace ferrule::cpu
