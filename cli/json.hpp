// JSON to print. The library behind it is slow to compile, so only json.cpp sees it.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/network.hpp"

namespace ferrule::cli {

/// Copies share the value.
class Json {
 public:
  using Member = std::pair<std::string_view, Json>;

  Json(bool value);
  Json(double value);
  Json(std::int64_t value);
  template <std::integral T>
  Json(T value) : Json(static_cast<std::int64_t>(value)) {}
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(const Shape& shape);
  /// An object with `name`, `dtype` and `shape`.
  Json(const TensorInfo& tensor);
  template <class T>
  Json(const std::vector<T>& items) : Json(array()) {
    for (const T& item : items) push(item);
  }

  static Json array();
  /// Faster than pushing each.
  static Json integers(const std::vector<std::int64_t>& numbers);
  static Json object(std::initializer_list<Member> members = {});

  void push(const Json& item);
  void set(std::string_view key, const Json& value);
  /// On one line. Bytes that are not UTF-8 are replaced.
  std::string text() const;

 private:
  struct Value;
  explicit Json(Value value);
  std::shared_ptr<Value> value_;
};

}  // namespace ferrule::cli
