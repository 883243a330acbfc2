#include "api/file_guard.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "engine/engine_file.hpp"
#include "import/format.hpp"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

constexpr const char* standard_output = "/dev/stdout";
constexpr std::string_view an_engine = "an engine";

/// The same for every name of a regular file, and empty for anything else.
std::string inode_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? join(status.st_dev, ":", status.st_ino) : "";
}

/// A file that is yet to be made is known by its full path.
std::string identity_of(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error) ? inode_of(path) : fs::weakly_canonical(fs::absolute(path, error), error).string();
}

/// What the file holds, if that is an engine or a model. A name speaks for weights, which have no signature.
std::string model_in(const std::string& path) {
  constexpr std::uint64_t enough = 1 << 20;
  constexpr auto model_endings = std::to_array<std::string_view>(
      {".onnx", ".onnx.data", ".onnx_data", ".caffemodel", ".prototxt", ".uff", ".pb", ".pt", ".pth", ".weights"});
  if (inode_of(path).empty()) return {};
  const InputFile file(path);
  const std::string head = file.read(0, std::min(file.size(), enough));
  if (head.empty()) return {};
  if (looks_like_engine(head) || head.starts_with("ptrt") || head.starts_with("ftrt")) return std::string(an_engine);
  if (std::string kind = model_kind(head); !kind.empty()) return kind;
  const bool is_named_so = std::ranges::any_of(model_endings, [&](auto ending) { return path.ends_with(ending); });
  return is_named_so ? "a model or its weights, by its name" : "";
}

[[noreturn]] void refuse(std::string message, std::string_view option) {
  fail(ErrorCode::invalid_argument, std::move(message),
       option.empty() ? "send the output to another file" : join("give ", option, " another name"));
}

}  // namespace

FileGuard::FileGuard() {
  if (const std::string inode = inode_of(standard_output); !inode.empty())
    results_[inode] = Result{.path = standard_output, .what = "standard output"};
}

void FileGuard::check_apart(const Result& result, const std::string& source) {
  if (result.content == Content::engine && model_in(source) == an_engine) return;
  refuse(join(result.what, " would replace ", quote(source), ", which this command reads"), result.option);
}

void FileGuard::reads(const std::string& path) {
  const std::string inode = inode_of(path);
  if (inode.empty()) return;
  if (const auto result = results_.find(inode); result != results_.end()) check_apart(result->second, path);
  sources_.emplace(inode, path);
}

void FileGuard::reads_during(const std::function<void()>& work) {
  for (const std::string& path : files_opened_by(work)) reads(path);
}

void FileGuard::writes(const std::string& path, std::string_view option, std::string_view what, Content content) {
  if (path.empty()) return;
  const Result result{path, std::string(option), what.empty() ? join("the result of ", option) : join(what), content};
  if (const std::string identity = identity_of(path); !identity.empty()) {
    if (const auto source = sources_.find(identity); source != sources_.end()) check_apart(result, source->second);
    // To name standard output is to ask for the result there.
    if (const auto other = results_.find(identity); other != results_.end() && path != standard_output)
      refuse(join(other->second.what, " and ", result.what, " would both be written to ", quote(path)), option);
    const std::string held = model_in(path);
    if (!held.empty() && !(held == an_engine && content == Content::engine)) {
      fail(ErrorCode::invalid_argument, join(result.what, " would replace ", quote(path), ", which is ", held),
           join("give ", option, " another name, or delete that file first"));
    }
    results_[identity] = result;
  }
  // Opening a pipe would wait for its reader, and closing it would end the reader's input.
  std::error_code error;
  if (!fs::is_fifo(path, error)) const OutputFile trial(path);
}

std::vector<std::string> numbered_files(const std::string& pattern) {
  constexpr const char* digits = "0123456789";
  const std::string name = fs::path(pattern).filename().string();
  const std::size_t start = name.find('%');
  const std::size_t end = start == std::string::npos ? start : name.find_first_not_of(digits, start + 1);
  if (end == std::string::npos || name[end] != 'd') return {pattern};
  const std::string folder = pattern.substr(0, pattern.size() - name.size());
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder + ".", error), last; !error && entry != last; entry.increment(error)) {
    const std::string found = entry->path().filename().string();
    const std::size_t after = found.size() - std::min(found.size(), name.size() - end - 1);
    if (after > start && found.starts_with(name.substr(0, start)) && found.ends_with(name.substr(end + 1)) &&
        found.find_first_not_of(digits, start) >= after) {
      paths.push_back(folder + found);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace ferrule
