#include "serve/json_walk.hpp"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/fail.hpp"

namespace ferrule::serve {
namespace {

/// A SAX handler, as nlohmann::json defines one.
class Walker {
 public:
  explicit Walker(const std::function<void(JsonPath, const JsonScalar&)>& visit) : visit_(visit) {}

  bool null() { return found(nullptr); }
  bool boolean(bool value) { return found(value); }
  bool number_integer(std::int64_t value) { return value < 0 ? found(value) : number_unsigned(value); }
  bool number_unsigned(std::uint64_t value) { return found(value); }
  bool number_float(double value, const std::string& /*text*/) { return found(value); }
  bool string(std::string& text) { return found(std::string_view(text)); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return enter(-1); }
  bool start_array(std::size_t /*size*/) { return enter(0); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool key(std::string& name) {
    path_.back().key = std::move(name);
    return true;
  }
  static bool parse_error(std::size_t position, const std::string& token, const std::exception& /*error*/) {
    constexpr std::size_t shown = 20;
    fail(ErrorCode::invalid_argument,
         join("the body is not valid JSON at byte ", position, ", after ",
              quote(token.substr(token.size() - std::min(token.size(), shown)))),
         "where binary tensors follow the JSON, give its length in Inference-Header-Content-Length; only those can "
         "hold NaN or infinity");
  }

 private:
  bool found(const JsonScalar& value) {
    visit_(path_, value);
    return advance();
  }
  bool advance() {
    if (!path_.empty() && path_.back().index >= 0) ++path_.back().index;
    return true;
  }
  bool enter(std::int64_t index) {
    constexpr std::size_t deepest_nesting = 16;
    if (path_.size() == deepest_nesting)
      fail(ErrorCode::invalid_argument, join("the JSON nests deeper than ", deepest_nesting), "flatten the data");
    path_.push_back({.index = index});
    return true;
  }
  bool leave() {
    path_.pop_back();
    return advance();
  }

  const std::function<void(JsonPath, const JsonScalar&)>& visit_;
  std::vector<JsonStep> path_;
};

}  // namespace

void walk_json(std::string_view text, const std::function<void(JsonPath, const JsonScalar&)>& visit) {
  Walker walker(visit);
  nlohmann::json::sax_parse(text.begin(), text.end(), &walker);
}

std::string to_string(JsonPath path) {
  std::string text;
  for (const auto& [key, index] : path)
    text += index >= 0 ? join("[", index, "]") : join(text.empty() ? "" : ".", key.substr(0, 100));
  return text;
}

}  // namespace ferrule::serve
