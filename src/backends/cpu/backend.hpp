#pragma once

#include "plan/backend.hpp"

namespace ferrule::cpu {

/// `threads` of 0 means the cores this process may use. The best instruction set is used, unless the environment
/// variable FERRULE_CPU_TARGET names another; it throws ErrorCode::no_device if the processor lacks that one.
std::shared_ptr<Backend> make_backend(int threads);

}  // namespace ferrule::cpu
