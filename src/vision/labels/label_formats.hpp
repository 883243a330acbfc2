// The forms in which people keep class names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ferrule::vision {

/// Class numbers with their names, in any order.
using LabelMap = std::vector<std::pair<std::int64_t, std::string>>;

/// From JSON, YAML or a Python literal.
LabelMap parse_label_document(std::string_view text);

/// Nothing unless `text` is a whole number.
std::optional<std::int64_t> class_number(std::string_view text);
/// Throws ErrorCode::wrong_format. The default hint describes the plain form.
[[noreturn]] void refuse_labels(std::string problem, std::string hint = {});

}  // namespace ferrule::vision
