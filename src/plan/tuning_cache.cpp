#include "plan/tuning_cache.hpp"

#include <charconv>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/user_cache.hpp"

namespace ferrule {
namespace {

constexpr std::size_t most_results = 20000;

/// On a CPU there is nothing to compile, and a timing that other programs disturbed should not outlive its build.
bool is_worth_keeping(const Backend::Traits& device) { return device.memory != Memory::host; }

std::string file_name(const Backend::Traits& device, int effort) {
  return join(hash_text(join(device.target, " ", device.description, device.handicap, " ", effort)), ".tuning");
}

/// The file is a line that holds a hash of the rest, and then a line `KEY NAME` for each result.
std::string sealed(std::string_view lines) { return join(hash_text(lines), "\n", lines); }

}  // namespace

Tuning recall_tuning(const Backend::Traits& device, int effort) {
  const std::string content = is_worth_keeping(device) ? read_cached(file_name(device, effort)).value_or("") : "";
  std::string_view lines = std::string_view(content).substr(content.find('\n') + 1);
  Tuning results;
  if (content != sealed(lines)) return results;
  for (std::size_t end = 0; (end = lines.find('\n')) != std::string_view::npos; lines.remove_prefix(end + 1)) {
    std::uint64_t key = 0;
    const char* space = std::from_chars(lines.data(), lines.data() + end, key).ptr;
    if (*space == ' ') results[key].assign(space + 1, lines.data() + end);
  }
  return results;
}

void remember_tuning(const Backend::Traits& device, int effort, const Tuning& results) {
  if (!is_worth_keeping(device) || results.empty()) return;
  Tuning all = results;
  for (const auto& earlier : recall_tuning(device, effort)) {
    if (all.size() < most_results) all.insert(earlier);
  }
  std::string lines;
  for (const auto& [key, name] : all) lines += join(key, " ", name, "\n");
  try {
    write_cached(file_name(device, effort), sealed(lines));
  } catch (const Exception&) {
    // A read-only home costs only time.
  }
}

}  // namespace ferrule
