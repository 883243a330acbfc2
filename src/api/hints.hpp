// Shared by Ferrule's own programs. It is exported for them, and is no part of the installed interface.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ferrule/export.hpp"

namespace ferrule {

enum class Audience : std::uint8_t { trtexec, python };

/// The library's hints and notes name the flags of `ferrule`, or C++ functions. This gives another interface's own.
FERRULE_API std::string in_terms_of(Audience audience, std::string_view hint);

}  // namespace ferrule
