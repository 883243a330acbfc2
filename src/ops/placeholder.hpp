#pragma once

#include "ferrule/error.hpp"
#include "graph/op.hpp"

namespace ferrule {

/// Stands for a layer that could not be imported. It does no harm unless a requested output needs it.
/// Its outputs are unranked.
struct Placeholder {
  static constexpr std::string_view name = "Placeholder";
  static constexpr bool accepts_unranked = true;
  enum class Reason : std::uint8_t {
    unknown_operator,  ///< reported together with the others, counted by the origin's kind; `error` may add a hint
    refused,           ///< `error` says why
    blocked,           ///< it only reads from another placeholder
  };
  Reason reason = Reason::unknown_operator;
  std::int64_t outputs = 1;
  Error error;

  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

}  // namespace ferrule
