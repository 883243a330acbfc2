// Raising errors, and adding places to them on the way out.
#pragma once

#include <string>

#include "base/text.hpp"
#include "ferrule/error.hpp"

namespace ferrule {

/// `message` says what was found; `hint` says what would work.
[[noreturn]] void fail(ErrorCode code, std::string message, std::string hint = {});

[[noreturn]] void fail_invariant(const char* condition, const char* file, int line);

/// Runs `body`; if it throws, adds `place()` to the error.
template <class Place, class Body>
decltype(auto) at_place(const Place& place, const Body& body) {
  try {
    return body();
  } catch (Exception& exception) {
    exception.add_place(place());
    throw;
  }
}

}  // namespace ferrule

/// For Ferrule's own invariants, never for input. It throws ErrorCode::internal, in every build type.
#define FERRULE_ASSERT(condition) \
  ((condition) ? void() : ::ferrule::fail_invariant(#condition, __FILE_NAME__, __LINE__))
