#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/gpu.hpp"
#include "ferrule/surface.hpp"

namespace ferrule::vision {

/// Decodes one stream with the GPU's video engines, through the driver's libnvcuvid. Whatever it cannot decode, it
/// refuses with ErrorCode::unsupported.
class Nvdec {
 public:
  struct Picture {
    /// NV12 on the GPU, of the first picture's size, with the colours that the stream itself states.
    Surface surface;
    /// That of its packet.
    std::int64_t stamp = 0;
    bool is_damaged = false;
  };

  /// Throws unless the library is there.
  static void check_library();
  /// Throws unless it knows the codec, as FFmpeg names it.
  static void check_codec(std::string_view codec);

  /// Pictures of a stream that is not live are held back a little, which keeps the engine busy.
  Nvdec(std::shared_ptr<Gpu> gpu, std::string_view codec, bool is_live);
  ~Nvdec();

  /// H.264 and HEVC have start codes. An empty packet ends the stream.
  void decode(std::string_view packet, std::int64_t stamp);
  /// In the order in which they are shown. Nothing until more is decoded.
  std::optional<Picture> take();

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace ferrule::vision
