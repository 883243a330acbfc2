// NVRTC, opened at run time.
#pragma once

#include "backends/cuda/runtime/device.hpp"

namespace ferrule::cuda {

struct EmbeddedFile {
  const char* name;
  const char* text;
};
/// The files of kernels/.
std::span<const EmbeddedFile> embedded_files();

/// The last architecture, up to this one, that brought instructions which kernels or their plans count on.
constexpr int generation_of(int architecture) {
  return architecture >= 90 ? 90 : architecture >= 80 ? 80 : architecture >= 75 ? 75 : 50;
}

struct Compiler {
  int major = 0;
  int minor = 0;
  /// The target's, or else the nearest earlier one that it knows.
  int architecture = 0;
};

/// The NVRTC that `compile` would use.
std::optional<Compiler> find_compiler(const Properties& target);

/// Throws ErrorCode::no_device, saying how to get it, unless an NVRTC that suits the driver can be opened.
void require_compiler(const Properties& target);

struct Compiled {
  /// A cubin, or PTX where the target asks for that or NVRTC is too old for the card.
  std::string image;
  std::string log;
};

/// Any thread may call it.
Compiled compile(const Source& source, const Properties& target);

/// A hash of all that decides `compile`'s result, apart from NVRTC's version: the cache must serve without it.
std::uint64_t compilation_key(const Source& source, const Properties& target);

}  // namespace ferrule::cuda
