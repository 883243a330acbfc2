#include "backends/cuda/runtime/compiler.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <ranges>

#include "base/fail.hpp"
#include "base/hash.hpp"

namespace ferrule::cuda {
namespace {

struct Nvrtc {
  int (*version)(int*, int*) = nullptr;
  int (*create)(Handle*, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*destroy)(Handle*) = nullptr;
  int (*compile)(Handle, int, const char* const*) = nullptr;
  int (*log_size)(Handle, std::size_t*) = nullptr;
  int (*log)(Handle, char*) = nullptr;
  int (*ptx_size)(Handle, std::size_t*) = nullptr;
  int (*ptx)(Handle, char*) = nullptr;
  // From 11.1 and 11.2.
  int (*cubin_size)(Handle, std::size_t*) = nullptr;
  int (*cubin)(Handle, char*) = nullptr;
  int (*architecture_count)(int*) = nullptr;
  int (*architectures)(int*) = nullptr;

  int major = 0;
  int minor = 0;
  /// In rising order.
  std::vector<int> supported = {50, 52, 53, 60, 61, 62, 70, 72, 75};
  std::filesystem::path folder;

  bool is_at_least(int least_major, int least_minor) const {
    return std::pair(major, minor) >= std::pair(least_major, least_minor);
  }
  std::string release() const { return join(major, ".", minor); }
  std::string builtins_name() const { return "libnvrtc-builtins.so." + release(); }
  int nearest_to(int architecture) const { return *std::prev(std::ranges::upper_bound(supported, architecture)); }
};

constexpr int error_builtin_operation_failure = 7;

/// NVRTC opens its builtins by bare name, which fails outside the loader's path unless they are already loaded.
/// Their folder may hold those of several versions.
void* preload_builtins(const Nvrtc& nvrtc) {
  return dlopen((nvrtc.folder / nvrtc.builtins_name()).c_str(), RTLD_NOW | RTLD_LOCAL);
}

/// Before 11.1 the bare name has no version, so preloading does not help, and another NVRTC's file may answer to it.
bool takes_other_builtins(const Nvrtc& nvrtc) {
  return !nvrtc.is_at_least(11, 1) && dlopen("libnvrtc-builtins.so", RTLD_LAZY | RTLD_LOCAL) != preload_builtins(nvrtc);
}

std::optional<Nvrtc> open_nvrtc(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  Nvrtc nvrtc;
  const auto find = [&]<class T>(T& call, const char* name) {
    return (call = reinterpret_cast<T>(dlsym(library, name))) != nullptr;
  };
  if (!find(nvrtc.version, "nvrtcVersion") || !find(nvrtc.create, "nvrtcCreateProgram") ||
      !find(nvrtc.destroy, "nvrtcDestroyProgram") || !find(nvrtc.compile, "nvrtcCompileProgram") ||
      !find(nvrtc.log_size, "nvrtcGetProgramLogSize") || !find(nvrtc.log, "nvrtcGetProgramLog") ||
      !find(nvrtc.ptx_size, "nvrtcGetPTXSize") || !find(nvrtc.ptx, "nvrtcGetPTX")) {
    return std::nullopt;
  }
  find(nvrtc.cubin_size, "nvrtcGetCUBINSize");
  find(nvrtc.cubin, "nvrtcGetCUBIN");
  int number = 0;
  nvrtc.version(&nvrtc.major, &nvrtc.minor);
  if (nvrtc.major == 11) nvrtc.supported.push_back(80);
  if (find(nvrtc.architecture_count, "nvrtcGetNumSupportedArchs") &&
      find(nvrtc.architectures, "nvrtcGetSupportedArchs") && nvrtc.architecture_count(&number) == 0 && number > 0) {
    nvrtc.supported.resize(static_cast<std::size_t>(number));
    nvrtc.architectures(nvrtc.supported.data());
  }
  if (Dl_info found; dladdr(reinterpret_cast<void*>(nvrtc.version), &found) != 0)
    nvrtc.folder = std::filesystem::path(found.dli_fname).parent_path();
  preload_builtins(nvrtc);
  return nvrtc;
}

std::vector<std::string> places_to_look() {
  std::vector<std::string> paths;
  if (const char* chosen = secure_getenv("FERRULE_NVRTC")) {
    for (const auto path : std::views::split(std::string_view(chosen), ':'))
      paths.emplace_back(path.begin(), path.end());
    return paths;
  }
  std::vector<std::string> folders = {"", "/usr/local/cuda/lib64/"};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = secure_getenv(variable)) folders.push_back(join(root, "/lib64/"));
  }
  for (const char* version : {"13", "12", "11.2", "11.1", "11.0", "10.2"}) {
    for (const std::string& folder : folders) paths.push_back(join(folder, "libnvrtc.so.", version));
  }
  return paths;
}

std::string wheel_of(int major) {
  if (major < 11) return "JetPack";
  return major < 13 ? join("nvidia-cuda-nvrtc-cu", major, " wheel") : "nvidia-cuda-nvrtc wheel";
}

/// The newest NVRTC that knows the architecture and whose code the driver can load.
const Nvrtc& nvrtc_for(const Properties& target) {
  static std::mutex mutex;
  static auto& opened = *new std::map<std::string, std::optional<Nvrtc>>;
  const std::lock_guard lock(mutex);
  std::string unfit;
  for (const std::string& path : places_to_look()) {
    if (!opened.contains(path)) opened[path] = open_nvrtc(path);
    const std::optional<Nvrtc>& nvrtc = opened[path];
    if (!nvrtc) continue;
    const bool too_new = target.cuda_version != 0 && nvrtc->major > target.cuda_version / 1000;
    if (!too_new && nvrtc->supported.front() <= target.architecture) return *nvrtc;
    unfit = join("NVRTC ", nvrtc->major, " is too new for this ", too_new ? "driver" : "GPU");
  }
  const int wanted = std::min(target.cuda_version / 1000, target.architecture < 75 ? 12 : 13);
  fail(ErrorCode::no_device,
       join(unfit.empty() ? "NVRTC, which compiles the GPU kernels, was not found" : unfit,
            ", and the kernel cache lacks them"),
       join("install NVRTC ", wanted, " (part of the CUDA toolkit, or NVIDIA's ", wheel_of(wanted),
            ") and, if it is not on the "
            "library path, set FERRULE_NVRTC to its file; or bring a cache with `ferrule cache import`; or use "
            "--device cpu"));
}

std::string fetch(Handle program, int (*size_of_part)(Handle, std::size_t*), int (*read)(Handle, char*)) {
  std::size_t size = 0;
  size_of_part(program, &size);
  std::string content(size, '\0');
  if (size > 0) read(program, content.data());
  return content;
}

/// Compiled for an earlier generation than it was planned for, a kernel would quietly leave instructions out.
std::string text_of(const Source& source, const Properties& target) {
  return join("static_assert(__CUDA_ARCH__ >= ", generation_of(target.architecture) * 10,
              ", \"planned for a later card\");\n#include \"common.cuh\"\n", source.prelude, "\n#include \"",
              source.file, "\"\n");
}

/// The files that `text` includes, directly or not.
std::vector<const EmbeddedFile*> included_files(std::string_view text) {
  constexpr std::string_view directive = "#include \"";
  const std::span<const EmbeddedFile> all = embedded_files();
  std::vector<const EmbeddedFile*> found;
  for (std::size_t scanned = 0;; text = found[scanned++]->text) {
    for (std::size_t at = text.find(directive); at != std::string_view::npos; at = text.find(directive)) {
      text.remove_prefix(at + directive.size());
      const auto file = std::ranges::find(all, text.substr(0, text.find('"')), &EmbeddedFile::name);
      if (file != all.end() && std::ranges::find(found, &*file) == found.end()) found.push_back(&*file);
    }
    if (scanned == found.size()) return found;
  }
}

}  // namespace

std::optional<Compiler> find_compiler(const Properties& target) {
  try {
    const Nvrtc& nvrtc = nvrtc_for(target);
    return Compiler{nvrtc.major, nvrtc.minor, nvrtc.nearest_to(target.architecture)};
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::no_device) throw;
    return std::nullopt;
  }
}

void require_compiler(const Properties& target) { nvrtc_for(target); }

Compiled compile(const Source& source, const Properties& target) {
  const Nvrtc& nvrtc = nvrtc_for(target);
  const int architecture = nvrtc.nearest_to(target.architecture);
  const bool to_ptx = target.through_ptx || architecture != target.architecture || nvrtc.cubin == nullptr;
  const std::string flag = join("-arch=", to_ptx ? "compute_" : "sm_", architecture,
                                architecture == 90 && !to_ptx && nvrtc.major >= 12 ? "a" : "");
  std::vector<const char*> options = {flag.c_str(),
                                      nvrtc.major >= 11 && architecture >= 75 ? "-std=c++17" : "-std=c++14"};
  // Both save time: the kernels use little of the language, and NVRTC's own cache would only repeat ours.
  if (nvrtc.is_at_least(12, 4)) options.push_back("--minimal");
  if (nvrtc.is_at_least(12, 9)) options.push_back("--no-cache");

  const std::string text = text_of(source, target);
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile* file : included_files(text)) {
    names.push_back(file->name);
    texts.push_back(file->text);
  }
  Handle program = nullptr;
  int result =
      nvrtc.create(&program, text.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(), names.data());
  Compiled compiled;
  if (result == 0) {
    result = nvrtc.compile(program, static_cast<int>(options.size()), options.data());
    compiled.log = fetch(program, nvrtc.log_size, nvrtc.log)
                       .c_str();  // NOLINT(readability-redundant-string-cstr): it ends in a NUL
    if (result == 0)
      compiled.image =
          to_ptx ? fetch(program, nvrtc.ptx_size, nvrtc.ptx) : fetch(program, nvrtc.cubin_size, nvrtc.cubin);
    nvrtc.destroy(&program);
  }
  if (result == error_builtin_operation_failure || (result != 0 && takes_other_builtins(nvrtc))) {
    fail(ErrorCode::no_device, join("NVRTC ", nvrtc.release(), " cannot open its ", nvrtc.builtins_name()),
         join("check that the file is in ", quote(nvrtc.folder.string()),
              ", and put that folder first in LD_LIBRARY_PATH; or use --device cpu"));
  }
  if (result != 0) {
    fail(ErrorCode::internal,
         join("NVRTC refused ", source.file, " with ", flag, " (error ", result, "):\n", compiled.log.substr(0, 2000),
              source.prelude.substr(0, 2000)),
         join("this is a fault in Ferrule, so please report it with NVRTC's version, ", nvrtc.release()));
  }
  return compiled;
}

std::uint64_t compilation_key(const Source& source, const Properties& target) {
  const std::string text = text_of(source, target);
  std::uint64_t of_files = 0;
  for (const EmbeddedFile* file : included_files(text)) of_files = hash_text(file->text, of_files);
  // A driver loads only what an NVRTC of its own major version, or an earlier one, has compiled.
  return hash_text(
      join(target.architecture, target.through_ptx ? " ptx " : " ", target.cuda_version / 1000, "\n", text), of_files);
}

}  // namespace ferrule::cuda
