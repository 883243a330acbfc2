#include "json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ferrule::cli {

struct Json::Value {
  nlohmann::ordered_json tree;
};

Json::Json(Value value) : value_(std::make_shared<Value>(std::move(value))) {}
Json::Json(bool value) : Json(Value{value}) {}
Json::Json(double value) : Json(Value{value}) {}
Json::Json(std::int64_t value) : Json(Value{value}) {}
Json::Json(std::string_view text) : Json(Value{text}) {}

Json::Json(const Shape& shape) : Json(shape.has_rank() ? array() : Json(Value{})) {
  for (const std::int64_t extent : shape) push(std::max(extent, unknown_extent));
}

Json::Json(const TensorInfo& tensor)
    : Json(object({{"name", tensor.name}, {"dtype", to_string(tensor.type.dtype)}, {"shape", tensor.type.shape}})) {}

Json Json::array() { return Json(Value{nlohmann::ordered_json::array()}); }

Json Json::integers(const std::vector<std::int64_t>& numbers) { return Json(Value{numbers}); }

Json Json::object(std::initializer_list<Member> members) {
  Json result(Value{nlohmann::ordered_json::object()});
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

void Json::push(const Json& item) { value_->tree.push_back(item.value_->tree); }
void Json::set(std::string_view key, const Json& value) { value_->tree[std::string(key)] = value.value_->tree; }

std::string Json::text() const {
  return value_->tree.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace ferrule::cli
