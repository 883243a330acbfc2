#include <array>

#include "base/fail.hpp"
#include "base/unicode.hpp"

namespace ferrule {

std::string_view to_string(ErrorCode code) {
  static constexpr std::array<std::string_view, 18> names = {
      "invalid_argument", "file_not_found", "file_access",  "wrong_format",   "corrupt_file",    "unsupported",
      "invalid_model",    "invalid_shape",  "invalid_type", "unknown_name",   "missing_weights", "bad_index",
      "limit_exceeded",   "out_of_memory",  "no_device",    "device_failure", "cancelled",       "internal"};
  const auto index = static_cast<std::size_t>(code);
  return index < names.size() ? names[index] : "unknown";
}

std::string to_string(const Error& error) {
  std::string text = join("error[", to_string(error.code), "]: ", error.message);
  for (const std::string& place : error.places) text += join("\n  ", printable(place));
  if (!error.hint.empty()) text += join("\n  hint: ", error.hint);
  return printable(text, "\n\t");
}

Exception::Exception(Error error) : error_(std::move(error)), text_(to_string(error_)) {}

void Exception::add_place(std::string place) {
  if (place.empty() || (!error_.places.empty() && error_.places.back() == place)) return;
  error_.places.push_back(std::move(place));
  text_ = to_string(error_);
}

void fail(ErrorCode code, std::string message, std::string hint) {
  throw Exception(Error{.code = code, .message = std::move(message), .hint = std::move(hint)});
}

void fail_invariant(const char* condition, const char* file, int line) {
  fail(ErrorCode::internal, join("the check `", condition, "` failed at ", file, ":", line),
       "this is a fault in Ferrule; please report it with the model and the command");
}

Error current_error() {
  try {
    throw;
  } catch (const Exception& exception) {
    return exception.error();
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_memory, "the host's memory ran out", {}, "use a smaller batch or input size"};
  } catch (const std::exception& exception) {
    return {ErrorCode::internal, exception.what(), {}, "please report this with the model and the command"};
  }
}

}  // namespace ferrule
