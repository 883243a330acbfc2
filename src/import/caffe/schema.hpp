// Finding fields that Caffe and its forks do not have, which are mostly slips of the keyboard.
#pragma once

#include <set>

#include "ferrule/options.hpp"
#include "import/text_proto.hpp"

namespace ferrule::caffe {

/// Among a layer's parameters any unknown field is an error, since it may change the results. Elsewhere one is an error
/// if it resembles a known one; else it is a fork's, and is skipped with a warning.
class FieldChecker {
 public:
  /// Checks the network's own fields, and those that say what each layer is and when it is active.
  explicit FieldChecker(const TextField& net);

  /// For a built-in layer, whose parameters are in the block `own`, which may be empty.
  void check_layer(const TextField& layer, std::string_view own);
  void warn(const Log& log) const;

 private:
  void check_foreign(const TextField& field, std::string_view owner, const std::vector<std::string>& known);

  std::set<std::string> foreign_;
};

}  // namespace ferrule::caffe
