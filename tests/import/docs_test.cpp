// The operator lists of docs/formats.md come from the importers' tables. FERRULE_UPDATE_DOCS=1 writes them anew.
#include <algorithm>
#include <cstdlib>

#include "base/file.hpp"
#include "base/text.hpp"
#include "import/caffe/caffe.hpp"
#include "import/detection/plugins.hpp"
#include "import/onnx/operators.hpp"
#include "import/uff/uff.hpp"
#include "support/checks.hpp"

namespace ferrule {
namespace {

using Names = std::vector<std::string>;

/// The ONNX operators of one domain, without its name. The empty prefix gives the standard ones.
Names onnx_names(std::string_view prefix) {
  Names names;
  for (const onnx::OperatorRow& row : onnx::operators()) {
    if (!row.name.starts_with(prefix) || row.name.substr(prefix.size()).find('.') != std::string_view::npos) continue;
    if (!prefix.empty() || !row.name.ends_with("_TRT")) names.emplace_back(row.name.substr(prefix.size()));
  }
  return names;
}

Names names_of(tensorflow::OperatorRows rows) {
  Names names;
  for (const tensorflow::OperatorRow& row : rows) names.emplace_back(row.name);
  return names;
}

Names plugin_names() {
  Names names;
  for (const Plugin& plugin : tensorrt_plugins()) names.emplace_back(plugin.name);
  return names;
}

/// Each list stands in the page between `<!-- KEY -->` and `<!-- end -->`.
std::map<std::string, Names> lists() {
  return {
      {"caffe", caffe::layer_types()},
      {"plugins", plugin_names()},
      {"onnx", onnx_names("")},
      {"onnx com.microsoft", onnx_names("com.microsoft.")},
      {"tensorflow", names_of(tensorflow::operators())},
      {"uff", names_of(uff::operators())},
  };
}

std::string wrapped(Names names) {
  std::ranges::sort(names);
  std::string text;
  std::size_t line_start = 0;
  for (const std::string& name : names) {
    if (!text.empty()) text += text.size() - line_start + name.size() > 114 ? ",\n" : ", ";
    if (text.ends_with('\n')) line_start = text.size();
    text += join("`", name, "`");
  }
  return text + "\n";
}

TEST(Docs, ListTheOperatorsThatTheImportersHave) {
  const std::string path = "docs/formats.md";
  const std::string page = read_file(path);
  std::string fresh = page;
  for (const auto& [key, names] : lists()) {
    const std::string opening = join("<!-- ", key, " -->\n");
    const std::size_t start = fresh.find(opening);
    const std::size_t end = fresh.find("<!-- end -->", start);
    ASSERT_NE(end, std::string::npos) << "the page has no place for the list " << key;
    fresh.replace(start + opening.size(), end - start - opening.size(), wrapped(names));
  }
  if (std::getenv("FERRULE_UPDATE_DOCS") != nullptr) write_file(path, fresh);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(read_file(path), fresh) << "run import_test from the repository's root with FERRULE_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace ferrule
