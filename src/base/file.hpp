// Files are read and never mapped, since a mapped file that shrinks raises SIGBUS.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "ferrule/export.hpp"

namespace ferrule {

/// An open regular file. It keeps its content if the path is replaced, and any thread may read it.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  /// Throws if the file ends first.
  void read(std::uint64_t offset, void* target, std::uint64_t bytes) const;
  std::string read(std::uint64_t offset, std::uint64_t bytes) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

/// Writes under a temporary name. Until `commit` succeeds, whatever is at the path stays as it was.
/// A device, a pipe or an open descriptor, such as /dev/stdout, is written in place.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  /// `durable` waits for the disk; a cache that checks its own content can do without.
  void commit(bool durable = true);

 private:
  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
  bool is_in_place_ = false;
};

/// Runs `work`, and gives the path of each InputFile that it made on this thread.
std::set<std::string> files_opened_by(const std::function<void()>& work);

std::string read_file(const std::string& path);
/// Exported for Ferrule's own programs.
FERRULE_API void write_file(const std::string& path, std::string_view bytes);
/// Changes or extends a file in place. If that fails, the file keeps its length.
void write_file_at(const std::string& path, std::uint64_t offset, std::string_view bytes);

}  // namespace ferrule
