#include "arguments.hpp"
#include "base/text.hpp"
#include "ferrule/kernel_cache.hpp"
#include "files.hpp"
#include "terminal.hpp"

namespace ferrule::cli {

void cache_command(const Arguments& arguments) {
  const auto say = [](const kernel_cache::Summary& summary, std::string_view what) {
    print(join(summary.kernels, summary.kernels == 1 ? " kernel (" : " kernels (", format_bytes(summary.bytes), ") ",
               what, " ", summary.folder));
  };
  const std::string& action = arguments.cache_action;
  if (action == "export") file_guard().writes(arguments.file, "export", "the kernels");
  if (action == "show") say(kernel_cache::show(), "in");
  if (action == "clear") say(kernel_cache::clear(), "removed from");
  if (action == "export") say(kernel_cache::export_to(arguments.file), "exported from");
  if (action == "import") say(kernel_cache::import_from(arguments.file), "added to");
}

}  // namespace ferrule::cli
