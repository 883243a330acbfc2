#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace ferrule {

using LayerAttribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>>;
/// A layer's settings, by name.
using LayerAttributes = std::map<std::string, LayerAttribute, std::less<>>;

}  // namespace ferrule
