// Changes to an input that keep its lengths and braces in order, so that they reach what lies behind the parser.
#pragma once

#include <string>
#include <string_view>

namespace ferrule::testing {

/// `bytes`, an input of `target`, with one field changed. Nothing if they have no structure left.
std::string mutate(std::string_view target, std::string_view bytes, unsigned seed);

}  // namespace ferrule::testing
