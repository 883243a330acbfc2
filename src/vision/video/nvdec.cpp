#include "vision/video/nvdec.hpp"

#include <ffnvcodec/dynlink_cuda.h>
// This needs the types above.
#include <ffnvcodec/dynlink_nvcuvid.h>

#include <deque>
#include <exception>
#include <utility>

#include "base/elements.hpp"
#include "vision/input/settings.hpp"
#include "vision/shared_library.hpp"

namespace ferrule::vision {
namespace {

#define FERRULE_CUVID(name) t##name* name = library.find<t##name>(#name)
struct Cuvid {
  SharedLibrary library{{"libnvcuvid.so.1"}, "NVDEC", "libnvcuvid1"};
  FERRULE_CUVID(cuvidGetDecoderCaps);
  FERRULE_CUVID(cuvidCreateVideoParser);
  FERRULE_CUVID(cuvidParseVideoData);
  FERRULE_CUVID(cuvidDestroyVideoParser);
  FERRULE_CUVID(cuvidCreateDecoder);
  FERRULE_CUVID(cuvidDecodePicture);
  FERRULE_CUVID(cuvidGetDecodeStatus);
  FERRULE_CUVID(cuvidMapVideoFrame64);
  FERRULE_CUVID(cuvidUnmapVideoFrame64);
  FERRULE_CUVID(cuvidDestroyDecoder);
};
#undef FERRULE_CUVID

const Cuvid& cuvid() {
  static const Cuvid calls;
  return calls;
}

[[noreturn]] void refuse(const std::string& cause) { fail(ErrorCode::unsupported, cause); }

void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) refuse(join("NVDEC could not ", action, " (CUDA error ", static_cast<int>(result), ")"));
}

cudaVideoCodec codec_named(std::string_view name) {
  if (name == "h264") return cudaVideoCodec_H264;
  if (name == "hevc") return cudaVideoCodec_HEVC;
  if (name == "vp9") return cudaVideoCodec_VP9;
  if (name == "mpeg2video") return cudaVideoCodec_MPEG2;
  refuse(join("only H.264, HEVC, VP9 and MPEG-2 go to NVDEC, and this is ", name));
}

Size shown_size(const CUVIDEOFORMAT& format) {
  const auto& area = format.display_area;
  return {area.bottom - area.top, area.right - area.left};
}

void check_supported(const CUVIDEOFORMAT& format) {
  CUVIDDECODECAPS limits{.eCodecType = format.codec,
                         .eChromaFormat = format.chroma_format,
                         .nBitDepthMinus8 = format.bit_depth_luma_minus8};
  check(cuvid().cuvidGetDecoderCaps(&limits), "report what it decodes");
  if (format.chroma_format != cudaVideoChromaFormat_420 || limits.bIsSupported == 0 ||
      (limits.nOutputFormatMask >> cudaVideoSurfaceFormat_NV12 & 1) == 0) {
    refuse("this GPU does not decode that codec with that depth and chroma into NV12");
  }
  const auto [height, width] = shown_size(format);
  if (format.coded_width < limits.nMinWidth || format.coded_width > limits.nMaxWidth ||
      format.coded_height < limits.nMinHeight || format.coded_height > limits.nMaxHeight ||
      format.coded_width / 16 * (format.coded_height / 16) > limits.nMaxMBCount || height % 2 + width % 2 != 0) {
    refuse(join("NVDEC does not decode frames of ", width, "x", height));
  }
}

/// From the numbers of ITU-T H.273.
ColourMatrix matrix_numbered(int number) {
  return number == 1 ? ColourMatrix::bt709 : number == 9 || number == 10 ? ColourMatrix::bt2020 : ColourMatrix::bt601;
}

}  // namespace

class Nvdec::Session {
 public:
  Session(std::shared_ptr<Gpu> gpu, cudaVideoCodec codec, bool is_live)
      : gpu_(std::move(gpu)), stream_(gpu_->make_stream()), delay_(is_live ? 0 : 2) {
    CUVIDPARSERPARAMS settings{
        .CodecType = codec,
        .ulMaxNumDecodeSurfaces = 1,
        .ulErrorThreshold = 100,
        .ulMaxDisplayDelay = delay_,
        .pUserData = this,
        .pfnSequenceCallback = [](void* self, CUVIDEOFORMAT* format) { return call(self, &Session::start, format); },
        .pfnDecodePicture = [](void* self, CUVIDPICPARAMS* coded) { return call(self, &Session::submit, coded); },
        .pfnDisplayPicture = [](void* self, CUVIDPARSERDISPINFO* next) { return call(self, &Session::show, next); }};
    const auto scope = gpu_->enter();
    check(cuvid().cuvidCreateVideoParser(&parser_, &settings), "start");
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() {
    try {
      const auto scope = gpu_->enter();
      cuvid().cuvidDestroyVideoParser(parser_);
      if (decoder_ != nullptr) cuvid().cuvidDestroyDecoder(decoder_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): they went with the context
    }
  }

  void decode(std::string_view bytes, std::int64_t stamp) {
    // Without ENDOFPICTURE, the parser waits for the next packet to see that this one has ended.
    const int flags = bytes.empty() ? CUVID_PKT_ENDOFSTREAM
                      : delay_ == 0 ? CUVID_PKT_TIMESTAMP | CUVID_PKT_ENDOFPICTURE
                                    : CUVID_PKT_TIMESTAMP;
    CUVIDSOURCEDATAPACKET packet{static_cast<unsigned>(flags), bytes.size(),
                                 reinterpret_cast<const unsigned char*>(bytes.data()), stamp};
    const auto scope = gpu_->enter();
    const CUresult result = cuvid().cuvidParseVideoData(parser_, &packet);
    if (failure_) std::rethrow_exception(failure_);
    check(result, "read a packet");
  }

  std::deque<Picture> pictures;

 private:
  /// No exception may pass through the parser. To it, 0 means failure.
  template <class Argument>
  static int call(void* session, int (Session::*callback)(Argument&), Argument* argument) noexcept {
    Session& self = *static_cast<Session*>(session);
    try {
      return self.failure_ ? 0 : (self.*callback)(*argument);
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  /// At the start, and when the format changes. Gives the number of surfaces.
  int start(CUVIDEOFORMAT& format) {
    check_supported(format);
    if (decoder_ == nullptr) size_ = shown_size(format);
    if (decoder_ != nullptr) check(cuvid().cuvidDestroyDecoder(std::exchange(decoder_, nullptr)), "change its format");
    matrix_ = matrix_numbered(format.video_signal_description.matrix_coefficients);
    is_full_range_ = format.video_signal_description.video_full_range_flag != 0;
    const unsigned surfaces = format.min_num_decode_surfaces + delay_ + 2;
    const auto& area = format.display_area;
    CUVIDDECODECREATEINFO settings{.ulWidth = format.coded_width,
                                   .ulHeight = format.coded_height,
                                   .ulNumDecodeSurfaces = surfaces,
                                   .CodecType = format.codec,
                                   .ChromaFormat = format.chroma_format,
                                   .ulCreationFlags = cudaVideoCreate_PreferCUVID,
                                   .bitDepthMinus8 = format.bit_depth_luma_minus8,
                                   .display_area = {static_cast<short>(area.left), static_cast<short>(area.top),
                                                    static_cast<short>(area.right), static_cast<short>(area.bottom)},
                                   .OutputFormat = cudaVideoSurfaceFormat_NV12,
                                   .DeinterlaceMode = cudaVideoDeinterlaceMode_Weave,
                                   .ulTargetWidth = static_cast<unsigned>(size_.width),
                                   .ulTargetHeight = static_cast<unsigned>(size_.height),
                                   .ulNumOutputSurfaces = 1};
    check(cuvid().cuvidCreateDecoder(&decoder_, &settings), "open a decoder");
    return static_cast<int>(surfaces);
  }

  int submit(CUVIDPICPARAMS& coded) {
    check(cuvid().cuvidDecodePicture(decoder_, &coded), "decode a frame");
    return 1;
  }

  /// Copies the picture, since the decoder soon needs its surface again.
  int show(CUVIDPARSERDISPINFO& shown) {
    CUVIDPROCPARAMS settings{.progressive_frame = shown.progressive_frame,
                             .top_field_first = shown.top_field_first,
                             .unpaired_field = shown.repeat_first_field < 0 ? 1 : 0,
                             .output_stream = static_cast<CUstream>(stream_.get())};
    unsigned long long address = 0;
    unsigned pitch = 0;
    check(cuvid().cuvidMapVideoFrame64(decoder_, shown.picture_index, &address, &pitch, &settings), "give a frame");
    const auto unmap = [&](void* /*mapped*/) { cuvid().cuvidUnmapVideoFrame64(decoder_, address); };
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const std::unique_ptr<void, decltype(unmap)> mapped(reinterpret_cast<void*>(address), unmap);
    const Tensor rows = gpu_->borrow({DType::u8, {size_.height * 3 / 2, pitch}}, Memory::cuda);
    gpu_->start_copy(mapped.get(), rows.data(), rows.byte_count(), stream_.get());
    gpu_->wait(stream_.get());
    CUVIDGETDECODESTATUS status{};
    const bool knows_status = cuvid().cuvidGetDecodeStatus(decoder_, shown.picture_index, &status) == CUDA_SUCCESS;
    const Tensor planes = strided_view(rows, {rows.shape()[0], size_.width}, rows.strides());
    pictures.push_back({nv12_surface(planes, matrix_, is_full_range_), shown.timestamp,
                        knows_status && status.decodeStatus >= cuvidDecodeStatus_Error});
    return 1;
  }

  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<void> stream_;
  /// In pictures.
  unsigned delay_;
  CUvideoparser parser_ = nullptr;
  CUvideodecoder decoder_ = nullptr;
  Size size_;
  ColourMatrix matrix_ = ColourMatrix::bt601;
  bool is_full_range_ = false;
  std::exception_ptr failure_;
};

void Nvdec::check_library() { cuvid(); }
void Nvdec::check_codec(std::string_view codec) { codec_named(codec); }

Nvdec::Nvdec(std::shared_ptr<Gpu> gpu, std::string_view codec, bool is_live)
    : session_(std::make_unique<Session>(std::move(gpu), codec_named(codec), is_live)) {}

Nvdec::~Nvdec() = default;

void Nvdec::decode(std::string_view packet, std::int64_t stamp) { session_->decode(packet, stamp); }

std::optional<Nvdec::Picture> Nvdec::take() {
  if (session_->pictures.empty()) return std::nullopt;
  Picture next = std::move(session_->pictures.front());
  session_->pictures.pop_front();
  return next;
}

}  // namespace ferrule::vision
