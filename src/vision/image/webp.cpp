#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "vision/image/codecs.hpp"
#include "vision/shared_library.hpp"

namespace ferrule::vision {
namespace {

struct LibWebp {
  SharedLibrary library{{"libwebpdemux.so.2"}, "a WebP image", "libwebpdemux2"};
  FERRULE_IMPORT(library, WebPGetFeaturesInternal);
  FERRULE_IMPORT(library, WebPDecodeRGBInto);
  FERRULE_IMPORT(library, WebPDecodeRGBAInto);
  FERRULE_IMPORT(library, WebPDemuxInternal);
  FERRULE_IMPORT(library, WebPDemuxGetChunk);
  FERRULE_IMPORT(library, WebPDemuxDelete);
};

unsigned orientation_of(const LibWebp& webp, const WebPData& data) {
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(
      webp.WebPDemuxInternal(&data, 0, nullptr, WEBP_DEMUX_ABI_VERSION), webp.WebPDemuxDelete);
  if (!chunks) refuse_image("WebP", "it is damaged or ends early");
  WebPChunkIterator exif{};
  if (webp.WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) == 0) return 1;
  return exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
}

}  // namespace

Decoded decode_webp(std::string_view bytes) {
  static const LibWebp webp;
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  WebPBitstreamFeatures features{};
  if (webp.WebPGetFeaturesInternal(data.bytes, data.size, &features, WEBP_DECODER_ABI_VERSION) != VP8_STATUS_OK) {
    refuse_image("WebP", "its header is damaged");
  }
  if (features.has_animation != 0) {
    fail(ErrorCode::unsupported, "this WebP image is an animation", "save its frames as images, or as a video");
  }
  const unsigned orientation = orientation_of(webp, data);
  const Pixels pixels(features.height, features.width, features.has_alpha != 0 ? 4 : 3);
  const auto decode = features.has_alpha != 0 ? webp.WebPDecodeRGBAInto : webp.WebPDecodeRGBInto;
  const auto row_bytes = static_cast<int>(pixels.width * pixels.channels);
  if (decode(data.bytes, data.size, pixels.row(0), pixels.tensor.byte_count(), row_bytes) == nullptr) {
    refuse_image("WebP", "its pixels are damaged");
  }
  return {pixels, orientation};
}

}  // namespace ferrule::vision
