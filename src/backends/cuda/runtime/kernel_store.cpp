#include "backends/cuda/runtime/kernel_store.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/user_cache.hpp"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_bytes = std::int64_t{512} << 20;
constexpr std::string_view archive_magic = "Ferrule kernels\n";

/// Precedes each image, in its own file and in an exported archive.
struct Header {
  std::uint64_t key = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

std::string name_of(std::uint64_t key) { return join(key, ".kernel"); }

/// Takes one record off the front of `bytes`, if it is whole.
std::optional<std::pair<std::uint64_t, std::string_view>> take_record(std::string_view& bytes) {
  Header header;
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  const std::string_view image = bytes.substr(sizeof header, header.size);
  if (image.size() != header.size || hash_text(image, header.key) != header.checksum) return std::nullopt;
  bytes.remove_prefix(sizeof header + image.size());
  return std::pair(header.key, image);
}

std::string record_of(std::uint64_t key, std::string_view image) {
  const Header header{key, image.size(), hash_text(image, key)};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(image);
}

struct Entry {
  std::string path;
  std::int64_t bytes = 0;
  std::int64_t used = 0;
};

std::vector<Entry> entries(std::string_view extension = ".kernel") {
  std::vector<Entry> found;
  std::error_code error;
  for (fs::directory_iterator at(cache_folder(), error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    struct stat status{};
    if (at->path().extension() != extension || stat(at->path().c_str(), &status) != 0) continue;
    found.push_back({at->path(), status.st_size, status.st_mtime});
  }
  return found;
}

void count(kernel_cache::Summary& summary, std::int64_t bytes) {
  ++summary.kernels;
  summary.bytes += bytes;
}

}  // namespace

std::optional<std::string> cuda::find_stored_kernel(std::uint64_t key) {
  const std::string content = read_cached(name_of(key)).value_or("");
  std::string_view rest = content;
  const auto record = take_record(rest);
  return record && record->first == key ? std::optional(std::string(record->second)) : std::nullopt;
}

void cuda::store_kernel(std::uint64_t key, std::string_view image) {
  try {
    write_cached(name_of(key), record_of(key, image));
  } catch (const Exception&) {  // NOLINT(bugprone-empty-catch): a read-only home costs only time
  }
}

void cuda::trim_kernel_store() {
  std::vector<Entry> all = entries();
  std::ranges::sort(all, std::greater{}, &Entry::used);
  std::int64_t kept = 0;
  for (const Entry& entry : all) {
    kept += entry.bytes;
    if (kept > most_bytes) unlink(entry.path.c_str());
  }
}

namespace kernel_cache {

Summary show() {
  Summary summary{cache_folder()};
  for (const Entry& entry : entries()) count(summary, entry.bytes);
  return summary;
}

Summary clear() {
  Summary summary{cache_folder()};
  for (const Entry& entry : entries(".tuning")) unlink(entry.path.c_str());
  for (const Entry& entry : entries()) {
    std::error_code error;
    if (fs::remove(entry.path, error)) count(summary, entry.bytes);
    if (error)
      fail(ErrorCode::file_access, join("cannot remove ", quote(entry.path), ": ", error.message()),
           "check the folder's permissions");
  }
  return summary;
}

Summary export_to(const std::string& path) {
  Summary summary{cache_folder()};
  OutputFile file(path);
  file.write(archive_magic);
  for (const Entry& entry : entries()) {
    const std::string content = read_file(entry.path);
    if (std::string_view rest = content; !take_record(rest) || !rest.empty()) continue;
    file.write(content);
    count(summary, entry.bytes);
  }
  // An empty record marks the end, so that an archive cut between two kernels is noticed.
  file.write(record_of(0, ""));
  file.commit();
  return summary;
}

Summary import_from(const std::string& path) {
  const std::string content = read_file(path);
  if (!content.starts_with(archive_magic)) {
    fail(ErrorCode::wrong_format, join(quote(path), " is not a Ferrule kernel cache"),
         "make one with `ferrule cache export FILE`");
  }
  std::vector<std::pair<std::uint64_t, std::string_view>> records;
  for (std::string_view rest = std::string_view(content).substr(archive_magic.size());;) {
    const auto record = take_record(rest);
    if (!record) {
      fail(ErrorCode::corrupt_file, join(quote(path), " is damaged or cut short after ", records.size(), " kernels"),
           "export or copy it again");
    }
    if (record->second.empty()) break;
    records.push_back(*record);
  }
  Summary summary{cache_folder()};
  for (const auto& [key, image] : records) {
    write_cached(name_of(key), record_of(key, image));
    count(summary, static_cast<std::int64_t>(sizeof(Header) + image.size()));
  }
  cuda::trim_kernel_store();
  return summary;
}

}  // namespace kernel_cache
}  // namespace ferrule
