#include "base/user_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/fail.hpp"
#include "base/file.hpp"

namespace ferrule {
namespace {

bool is_private(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::string cache_folder() {
  if (const char* chosen = secure_getenv("FERRULE_CACHE"); chosen != nullptr && *chosen != 0)
    return join(chosen, "/kernels");
  if (const char* base = secure_getenv("XDG_CACHE_HOME"); base != nullptr && *base == '/')
    return join(base, "/ferrule/kernels");
  const char* home = secure_getenv("HOME");
  return home != nullptr && *home != 0 ? join(home, "/.cache/ferrule/kernels") : "";
}

std::optional<std::string> read_cached(std::string_view name) {
  const std::string path = join(cache_folder(), "/", name);
  if (!is_private(cache_folder()) || access(path.c_str(), R_OK) != 0) return std::nullopt;
  try {
    // The time of the last use decides what a full cache drops.
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return read_file(path);
  } catch (const Exception&) {
    return std::nullopt;
  }
}

void write_cached(std::string_view name, std::string_view content) {
  const std::string folder = cache_folder();
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    mkdir(folder.substr(0, end).c_str(), S_IRWXU);
  }
  if (!is_private(folder)) {
    fail(ErrorCode::file_access,
         join("the kernel cache ", quote(folder), " cannot be made, or other users can write to it"),
         "set FERRULE_CACHE to a folder of your own");
  }
  OutputFile file(join(folder, "/", name));
  file.write(content);
  file.commit(false);
}

}  // namespace ferrule
