#include "backends/cuda/runtime/kernel_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"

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

std::string folder() {
  if (const char* chosen = secure_getenv("FERRULE_CACHE")) return join(chosen, "/kernels");
  if (const char* base = secure_getenv("XDG_CACHE_HOME"); base != nullptr && *base == '/')
    return join(base, "/ferrule/kernels");
  const char* home = secure_getenv("HOME");
  return home != nullptr ? join(home, "/.cache/ferrule/kernels") : "";
}

/// Kernels are code, so a folder that another user could write to is not used.
bool is_private(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string path_of(std::uint64_t key) { return join(folder(), "/", key, ".kernel"); }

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

void write_record(std::uint64_t key, std::string_view image) {
  std::error_code ignored;
  fs::create_directories(fs::path(folder()).parent_path(), ignored);
  mkdir(folder().c_str(), S_IRWXU);
  if (!is_private(folder())) {
    fail(ErrorCode::file_access,
         join("the kernel cache ", quote(folder()), " cannot be made, or other users can write to it"),
         "set FERRULE_CACHE to a folder of your own");
  }
  const Header header{key, image.size(), hash_text(image, key)};
  OutputFile file(path_of(key));
  file.write({reinterpret_cast<const char*>(&header), sizeof header});
  file.write(image);
  file.commit(false);
}

struct Entry {
  std::string path;
  std::int64_t bytes = 0;
  std::int64_t used = 0;
};

std::vector<Entry> entries() {
  std::vector<Entry> found;
  std::error_code error;
  for (fs::directory_iterator at(folder(), error); !error && at != fs::directory_iterator(); at.increment(error)) {
    struct stat status{};
    if (at->path().extension() != ".kernel" || stat(at->path().c_str(), &status) != 0) continue;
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
  const std::string path = path_of(key);
  if (!is_private(folder()) || access(path.c_str(), R_OK) != 0) return std::nullopt;
  try {
    const std::string content = read_file(path);
    std::string_view rest = content;
    const auto record = take_record(rest);
    if (!record || record->first != key) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return std::string(record->second);
  } catch (const Exception&) {
    return std::nullopt;
  }
}

void cuda::store_kernel(std::uint64_t key, std::string_view image) {
  try {
    write_record(key, image);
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
  Summary summary{folder()};
  for (const Entry& entry : entries()) count(summary, entry.bytes);
  return summary;
}

Summary clear() {
  Summary summary{folder()};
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
  Summary summary{folder()};
  OutputFile file(path);
  file.write(archive_magic);
  for (const Entry& entry : entries()) {
    const std::string content = read_file(entry.path);
    if (std::string_view rest = content; !take_record(rest) || !rest.empty()) continue;
    file.write(content);
    count(summary, entry.bytes);
  }
  // An empty record marks the end, so that an archive cut between two kernels is noticed.
  const Header end{.checksum = hash_text("")};
  file.write({reinterpret_cast<const char*>(&end), sizeof end});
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
  Summary summary{folder()};
  for (const auto& [key, image] : records) {
    write_record(key, image);
    count(summary, static_cast<std::int64_t>(sizeof(Header) + image.size()));
  }
  return summary;
}

}  // namespace kernel_cache
}  // namespace ferrule
