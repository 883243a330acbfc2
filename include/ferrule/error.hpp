#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/export.hpp"

namespace ferrule {

/// The kind of a failure. docs/errors.md gives an example of each. New codes are added at the end.
enum class ErrorCode {
  invalid_argument,
  file_not_found,
  file_access,
  wrong_format,
  corrupt_file,
  unsupported,
  invalid_model,
  invalid_shape,
  invalid_type,
  unknown_name,
  missing_weights,
  bad_index,
  limit_exceeded,
  out_of_memory,
  no_device,
  device_failure,
  cancelled,
  internal,
};

FERRULE_API std::string_view to_string(ErrorCode code);

/// What went wrong, where, and what to do about it.
struct Error {
  ErrorCode code = ErrorCode::internal;
  std::string message;
  /// Innermost first, such as `at node "conv1" (Conv)` and then `in model.onnx`.
  std::vector<std::string> places;
  std::string hint;
};

/// The whole diagnosis, on several lines and without a final newline.
FERRULE_API std::string to_string(const Error& error);

/// What every Ferrule function throws when it fails.
class FERRULE_API Exception : public std::exception {
 public:
  explicit Exception(Error error);

  const Error& error() const noexcept { return error_; }
  const char* what() const noexcept override { return text_.c_str(); }
  /// Adds an enclosing place as the error passes through a caller.
  void add_place(std::string place);

 private:
  Error error_;
  std::string text_;
};

/// Inside a handler of `std::exception`: the exception in flight, of whatever type.
FERRULE_API Error current_error();

}  // namespace ferrule
