#include "files.hpp"

#include <algorithm>
#include <filesystem>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "terminal.hpp"
#include "vision/image/image.hpp"

namespace ferrule::cli {

namespace fs = std::filesystem;

FileGuard& file_guard() {
  static FileGuard guard;
  return guard;
}

std::string first_bytes(const std::string& path) {
  const InputFile file(path);
  return file.read(0, std::min<std::uint64_t>(file.size(), vision::image_signature_bytes));
}

bool is_image_file(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && (vision::has_image_ending(path) || vision::is_image(first_bytes(path)));
}

std::vector<std::string> images_in(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string path = entry->path().string();
    if (entry->path().filename().string().starts_with('.')) continue;
    if (is_image_file(path)) {
      paths.push_back(path);
    } else {
      note(join("passing over ", quote(path), ", which is not a JPEG, PNG, WebP, TIFF, BMP or PNM image"));
    }
  }
  if (error) {
    fail(ErrorCode::file_access, join("cannot list ", quote(folder), ": ", error.message()), "check its permissions");
  }
  if (paths.empty()) {
    fail(ErrorCode::file_not_found, join("the folder ", quote(folder), " holds no images"),
         "name a folder of JPEG, PNG, WebP, TIFF, BMP or PNM files, or one file");
  }
  std::ranges::sort(paths);
  return paths;
}

void make_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    fail(ErrorCode::file_access, join("cannot make the folder ", quote(folder), ": ", error.message()),
         "check the path and its permissions");
  }
}

std::string picture_path(const std::string& folder, const std::string& source) {
  const std::string name = fs::path(source).filename().string();
  return join(folder, "/", name, vision::is_image_name(name) ? "" : ".png");
}

}  // namespace ferrule::cli
