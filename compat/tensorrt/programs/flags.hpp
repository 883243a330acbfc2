// The command line of trtexec and giexec.
#pragma once

#include <map>
#include <optional>

#include "core/support.hpp"

namespace ferrule::tensorrt {

class Flags {
 public:
  /// Throws for a flag that no release had. `log` hears of those that mean nothing here.
  Flags(const std::vector<std::string>& words, const Log& log);

  /// A flag's other spellings count as that flag.
  bool has(std::string_view name) const { return values_.contains(name); }
  /// The last value.
  std::string value(std::string_view name) const;
  /// Every value, as given.
  std::vector<std::string> all(std::string_view name) const;
  /// Every value, split at its commas.
  std::vector<std::string> items(std::string_view name) const;
  double number(std::string_view name, double otherwise, double least = 0) const;
  std::int64_t count(std::string_view name, std::int64_t otherwise, std::int64_t least = 0) const;
  /// From items such as `'input:0':file`.
  std::map<std::string, std::string> named(std::string_view name) const;
  /// Those that follow `--profile=N` belong to that profile.
  Shapes shapes(std::string_view name, int profile = 0) const;
  int profile_count() const { return profile_count_; }

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
  int profile_count_ = 1;
};

/// `flag` is for errors.
double to_number(std::string_view flag, std::string_view digits, double least = 0);
/// From `1x3x224x224`, or its like with another separator.
Shape to_shape(std::string_view flag, std::string_view extents, char separator = 'x');
std::string usage();

}  // namespace ferrule::tensorrt
