#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/fail.hpp"

namespace ferrule {
namespace {

[[noreturn]] void refuse(std::string_view action, const std::string& path, int cause) {
  const char* hint = "check the path and its permissions";
  if (cause == ENOENT)
    hint = "check the spelling and that the folder exists; a relative path starts at the current folder";
  if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG) hint = "free some space, or choose another disk";
  if (cause == EISDIR) hint = "name a file, not a folder";
  fail(cause == ENOENT ? ErrorCode::file_not_found : ErrorCode::file_access,
       join("cannot ", action, " ", quote(path), ": ", std::generic_category().message(cause)), hint);
}

/// With its final slash.
std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// A new name beside `path` on which `create` has succeeded.
template <class Create>
std::string claim_temporary(const std::string& path, const Create& create) {
  static std::atomic<unsigned> serial = 0;
  for (;;) {
    std::string name = join(folder_of(path), "ferrule-", getpid(), "-", serial++, ".partial");
    if (create(name.c_str())) return name;
    if (errno != EEXIST) refuse("write", path, errno);
  }
}

/// A file with no name vanishes if the process is killed. It gets one by way of /proc.
constexpr const char* own_descriptors = "/proc/self/fd/";

bool is_unnamed(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 0;
}

bool names_a_descriptor(const std::string& path) {
  return path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with(own_descriptors);
}

/// Gives 0, or the reason for a failure.
int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = write(descriptor, bytes.data(), bytes.size());
    if (put < 0 && errno != EINTR) return errno;
    if (put > 0) bytes.remove_prefix(static_cast<std::size_t>(put));
  }
  return 0;
}

thread_local std::set<std::string>* opened_paths = nullptr;

}  // namespace

std::set<std::string> files_opened_by(const std::function<void()>& work) {
  struct Recording {
    std::set<std::string> paths;
    std::set<std::string>* outer = std::exchange(opened_paths, &paths);
    ~Recording() { opened_paths = outer; }
  } recording;
  work();
  return std::move(recording.paths);
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (opened_paths != nullptr) opened_paths->insert(path_);
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) refuse("open", path_, errno);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    if (S_ISDIR(status.st_mode)) refuse("read", path_, EISDIR);
    fail(ErrorCode::file_access, join(quote(path_), " is not a regular file"), "save the data to a file and name that");
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::uint64_t offset, void* target, std::uint64_t bytes) const {
  for (std::uint64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(target) + done, bytes - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse("read", path_, errno);
    if (got == 0) {
      fail(ErrorCode::corrupt_file, join(quote(path_), " ends before byte ", offset + bytes),
           "it was cut short, or overwritten while in use; copy or download it again");
    }
    done += static_cast<std::uint64_t>(got);
  }
}

std::string InputFile::read(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) {
    fail(ErrorCode::corrupt_file,
         join(quote(path_), " has ", size_, " bytes, too few for ", bytes, " at offset ", offset),
         "it was cut short; copy or download it again");
  }
  std::string content(bytes, '\0');
  read(offset, content.data(), bytes);
  return content;
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (!exists && errno == ENAMETOOLONG) refuse("write", path_, errno);
  // A rename would replace /dev/null, a pipe or the link /dev/stdout with a file.
  is_in_place_ = exists && (!S_ISREG(status.st_mode) || names_a_descriptor(path_));
  if (is_in_place_) {
    descriptor_ = path_ == "/dev/stdout" ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                         : open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (descriptor_ < 0) refuse("write", path_, errno);
    return;
  }
  const mode_t mode = exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE;
  if (access(own_descriptors, X_OK) == 0)
    descriptor_ = open(folder_of(path_).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (descriptor_ >= 0 && !is_unnamed(descriptor_)) close(std::exchange(descriptor_, -1));
  if (descriptor_ < 0) {
    temporary_ = claim_temporary(path_, [&](const char* name) {
      return (descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) >= 0;
    });
  }
  if (exists) fchmod(descriptor_, mode);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (const int cause = write_all(descriptor_, bytes); cause != 0) refuse("write", path_, cause);
}

void OutputFile::commit(bool durable) {
  const bool needs_name = !is_in_place_ && temporary_.empty() && is_unnamed(descriptor_);
  if (durable && (needs_name || !temporary_.empty()) && fsync(descriptor_) != 0) refuse("write", path_, errno);
  if (needs_name) {
    const std::string link = join(own_descriptors, descriptor_);
    temporary_ = claim_temporary(path_, [&](const char* name) {
      return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (close(std::exchange(descriptor_, -1)) != 0) refuse("write", path_, errno);
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) refuse("write", path_, errno);
  temporary_.clear();
}

std::string read_file(const std::string& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void write_file_at(const std::string& path, std::uint64_t offset, std::string_view bytes) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse("write", path, errno);
  const off_t length = lseek(descriptor, 0, SEEK_END);
  int cause = lseek(descriptor, static_cast<off_t>(offset), SEEK_SET) < 0 ? errno : write_all(descriptor, bytes);
  [[maybe_unused]] const bool is_cut_back = cause != 0 && ftruncate(descriptor, length) == 0;
  if (close(descriptor) != 0 && cause == 0) cause = errno;
  if (cause != 0) refuse("write", path, cause);
}

}  // namespace ferrule
