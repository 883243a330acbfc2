// A stand-in for NVIDIA's video decoder, to go with the stand-in driver. Each packet gives a blank picture of 320x240,
// in the order of the stamps. It refuses H.264 that lacks start codes or its parameter sets, and reads these variables:
//
//   FAKE_NVDEC_FAIL_AT     the picture that it cannot decode      FAKE_NVDEC_DAMAGE_AT  the one that it reports damaged
#include <ffnvcodec/dynlink_cuda.h>
// This needs the types above.
#include <ffnvcodec/dynlink_nvcuvid.h>

#include <cstdlib>
#include <set>
#include <string_view>
#include <vector>

namespace {

using namespace std::string_view_literals;

constexpr unsigned pitch = 512;
constexpr auto refusal = static_cast<CUresult>(801);

struct Parser {
  CUVIDPARSERPARAMS settings;
  bool has_started = false;
  std::multiset<CUvideotimestamp> waiting;
};

struct Decoder {
  std::vector<unsigned char> surface = std::vector<unsigned char>(pitch * 360, 128);
  int decoded = 0;
  int shown = 0;
};

bool is_chosen(const char* variable, int picture) {
  const char* text = std::getenv(variable);
  return text != nullptr && std::atoi(text) == picture;
}

bool start(Parser& parser, std::string_view packet) {
  const bool has_parameters = packet.find("\0\0\1\x67"sv) != std::string_view::npos;
  if (parser.settings.CodecType == cudaVideoCodec_H264 && !has_parameters) return false;
  CUVIDEOFORMAT format{.codec = parser.settings.CodecType,
                       .coded_width = 320,
                       .coded_height = 240,
                       .display_area = {0, 0, 320, 240},
                       .chroma_format = cudaVideoChromaFormat_420};
  return parser.has_started = parser.settings.pfnSequenceCallback(parser.settings.pUserData, &format) > 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
CUresult cuvidGetDecoderCaps(CUVIDDECODECAPS* limits) {
  limits->bIsSupported = limits->nOutputFormatMask = 1;
  limits->nMaxWidth = limits->nMaxHeight = limits->nMaxMBCount = 4096;
  return CUDA_SUCCESS;
}
CUresult cuvidCreateVideoParser(Parser** parser, const CUVIDPARSERPARAMS* settings) {
  *parser = new Parser{*settings};
  return CUDA_SUCCESS;
}
CUresult cuvidDestroyVideoParser(const Parser* parser) {
  delete parser;
  return CUDA_SUCCESS;
}
CUresult cuvidParseVideoData(Parser* parser, const CUVIDSOURCEDATAPACKET* packet) {
  const CUVIDPARSERPARAMS& settings = parser->settings;
  const bool has_ended = (packet->flags & CUVID_PKT_ENDOFSTREAM) != 0;
  if (!has_ended) {
    const std::string_view bytes(reinterpret_cast<const char*>(packet->payload), packet->payload_size);
    CUVIDPICPARAMS coded{};
    if (!(parser->has_started || start(*parser, bytes)) || settings.pfnDecodePicture(settings.pUserData, &coded) == 0)
      return refusal;
    parser->waiting.insert(packet->timestamp);
  }
  while (parser->waiting.size() > (has_ended ? 0 : 4)) {
    CUVIDPARSERDISPINFO next{.timestamp = parser->waiting.extract(parser->waiting.begin()).value()};
    if (settings.pfnDisplayPicture(settings.pUserData, &next) == 0) return refusal;
  }
  return CUDA_SUCCESS;
}
CUresult cuvidCreateDecoder(Decoder** decoder) {
  *decoder = new Decoder;
  return CUDA_SUCCESS;
}
CUresult cuvidDestroyDecoder(const Decoder* decoder) {
  delete decoder;
  return CUDA_SUCCESS;
}
CUresult cuvidDecodePicture(Decoder* decoder) {
  return is_chosen("FAKE_NVDEC_FAIL_AT", decoder->decoded++) ? refusal : CUDA_SUCCESS;
}
CUresult cuvidGetDecodeStatus(Decoder* decoder, int /*picture*/, CUVIDGETDECODESTATUS* status) {
  const bool is_damaged = is_chosen("FAKE_NVDEC_DAMAGE_AT", decoder->shown++);
  status->decodeStatus = is_damaged ? cuvidDecodeStatus_Error_Concealed : cuvidDecodeStatus_Success;
  return CUDA_SUCCESS;
}
CUresult cuvidMapVideoFrame64(Decoder* decoder, int /*picture*/, void** address, unsigned* row_bytes) {
  *address = decoder->surface.data();
  *row_bytes = pitch;
  return CUDA_SUCCESS;
}
CUresult cuvidUnmapVideoFrame64() { return CUDA_SUCCESS; }
}
// NOLINTEND(readability-identifier-naming)
