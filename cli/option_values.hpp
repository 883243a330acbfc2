// Reading the values of options. Each function refuses a wrong one, and says how to spell it.
#pragma once

#include "arguments.hpp"
#include "values.hpp"

namespace ferrule::cli {

/// Throws ErrorCode::invalid_argument.
[[noreturn]] void refuse(std::string message, std::string hint);

float parse_real(const std::string& flag, const std::string& text, float most, float least = 0);
/// Adds one --shape.
void parse_shape(const std::string& text, Arguments& to);
std::string parse_device(const std::string& text);
Precision parse_precision(const std::string& text);

}  // namespace ferrule::cli
