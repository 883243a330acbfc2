// Shared by Ferrule's own programs. It is exported for them, and is no part of the installed interface.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/export.hpp"

namespace ferrule {

/// Keeps a program from losing a file. Before any work, the program says what it reads and writes, in any order. The
/// call that reveals a clash throws. Files are the same if any link, hard or symbolic, makes them so. An empty path
/// is ignored, and devices and pipes clash with nothing. Standard output counts as a result.
class FERRULE_API FileGuard {
 public:
  enum class Content : std::uint8_t { engine, other };

  FileGuard();

  /// A path that names no file, such as a URL, is ignored.
  void reads(const std::string& path);
  /// Runs `work`, and counts each file that the library opens for it, such as a model's external weights.
  void reads_during(const std::function<void()>& work);

  /// Throws if `path` is read, is another result, holds a model, or cannot be written; so make its folder first.
  /// Only an engine may replace an engine, which may also be the one that is read.
  /// `option` is the flag that chose the path, and `what` tells its results apart, as in `the drawing of "a.png"`.
  void writes(const std::string& path, std::string_view option, std::string_view what = {},
              Content content = Content::other);

 private:
  struct Result {
    std::string path;
    std::string option;
    std::string what;
    Content content = Content::other;
  };

  static void check_apart(const Result& result, const std::string& source);

  /// Both are by the identity of the file.
  std::map<std::string, std::string> sources_;
  std::map<std::string, Result> results_;
};

/// The files that exist and that a name such as `frame%04d.png` may stand for. Without a number in it, the name itself.
FERRULE_API std::vector<std::string> numbered_files(const std::string& pattern);

}  // namespace ferrule
