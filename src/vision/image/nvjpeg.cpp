#include "vision/image/nvjpeg.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "vision/image/surface.hpp"
#include "vision/shared_library.hpp"

namespace ferrule::vision {
namespace {

// The few parts of nvjpeg.h that are used, so that building needs no CUDA. Each call gives 0 for success.
constexpr int backend_default = 0;
constexpr int backend_hardware = 3;
constexpr int output_interleaved_rgb = 5;
/// As libjpeg does.
constexpr unsigned flag_interpolate_chroma = 1 << 5;

struct Planes {
  std::array<void*, 4> channels{};
  std::array<std::size_t, 4> pitches{};
};

struct Calls {
  SharedLibrary library{
      {"libnvjpeg.so.13", "libnvjpeg.so.12", "libnvjpeg.so.11", "/usr/local/cuda/lib64/libnvjpeg.so.13",
       "/usr/local/cuda/lib64/libnvjpeg.so.12", "/usr/local/cuda/lib64/libnvjpeg.so.11"},
      "nvJPEG",
      "libnvjpeg12"};

  using Create = int(int backend, void* allocator, void* pinned_allocator, unsigned flags, void** handle);
  using CreateState = int(void* handle, void** state);
  using Destroy = int(void* object);
  using StartBatches = int(void* handle, void* state, int batch, int threads, int output);
  using DecodeBatch = int(void* handle, void* state, const char* const* files, const std::size_t* lengths,
                          Planes* images, Stream stream);
  Create* create = library.find<Create>("nvjpegCreateEx");
  Destroy* destroy = library.find<Destroy>("nvjpegDestroy");
  CreateState* create_state = library.find<CreateState>("nvjpegJpegStateCreate");
  Destroy* destroy_state = library.find<Destroy>("nvjpegJpegStateDestroy");
  StartBatches* start_batches = library.find<StartBatches>("nvjpegDecodeBatchedInitialize");
  DecodeBatch* decode_batch = library.find<DecodeBatch>("nvjpegDecodeBatched");
};

const Calls& nvjpeg() {
  static const Calls calls;
  return calls;
}

std::int64_t padded_bytes(Size size) { return round_up(size.height * size.width * 3, 256); }

}  // namespace

Nvjpeg::Nvjpeg(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {
  const auto scope = gpu_->enter();
  int status = 0;
  for (const int backend : {backend_hardware, backend_default}) {
    status = nvjpeg().create(backend, nullptr, nullptr, flag_interpolate_chroma, &handle_);
    has_engines_ = backend == backend_hardware;
    if (status == 0) return;
  }
  fail(ErrorCode::unsupported, join("nvJPEG does not start (status ", status, ")"));
}

Nvjpeg::~Nvjpeg() {
  try {
    const auto scope = gpu_->enter();
    for (const Worker& worker : workers_) nvjpeg().destroy_state(worker.state);
    nvjpeg().destroy(handle_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): they went with the context
  }
}

Nvjpeg::Loan Nvjpeg::take_worker() {
  // Two keep the engines busy, and each takes a sixth of a second to open. Without engines, much is done on the host.
  const std::size_t most_workers = has_engines_ ? 2 : 8;
  std::unique_lock lock(mutex_);
  const auto is_idle = [](const Worker& worker) { return worker.is_idle; };
  returned_.wait(lock, [&] { return workers_.size() < most_workers || std::ranges::any_of(workers_, is_idle); });
  auto found = std::ranges::find_if(workers_, is_idle);
  if (found == workers_.end()) {
    Worker fresh{.stream = gpu_->make_stream()};
    if (const int status = nvjpeg().create_state(handle_, &fresh.state); status != 0)
      fail(ErrorCode::unsupported, join("nvJPEG could not open a decoder (status ", status, ")"));
    found = workers_.insert(workers_.end(), std::move(fresh));
  }
  found->is_idle = false;
  return {&*found, [this](Worker* worker) {
            const std::scoped_lock giving_back(mutex_);
            worker->is_idle = true;
            returned_.notify_all();
          }};
}

bool Nvjpeg::decode_into(std::span<const File> files, std::span<const Tensor> images, Worker& worker) {
  std::vector<const char*> starts;
  std::vector<std::size_t> lengths;
  std::vector<Planes> targets;
  for (std::size_t i = 0; i < files.size(); ++i) {
    starts.push_back(files[i].bytes.data());
    lengths.push_back(files[i].bytes.size());
    targets.push_back({{images[i].data()}, {static_cast<std::size_t>(images[i].strides()[0])}});
  }
  const auto batch = static_cast<int>(files.size());
  int status = 0;
  if (worker.batch != files.size())
    status = nvjpeg().start_batches(handle_, worker.state, batch, 1, output_interleaved_rgb);
  if (status == 0)
    status = nvjpeg().decode_batch(handle_, worker.state, starts.data(), lengths.data(), targets.data(),
                                   worker.stream.get());
  // After a failure, batches must be started again.
  worker.batch = status == 0 ? files.size() : 0;
  gpu_->wait(worker.stream.get());
  return status == 0;
}

std::vector<Tensor> Nvjpeg::decode(std::span<const File> files) {
  if (files.empty()) return {};
  std::int64_t bytes = 0;
  for (const File& file : files) bytes += padded_bytes(file.header.size);
  const auto scope = gpu_->enter();
  const Loan worker = take_worker();
  const Tensor memory = gpu_->borrow({DType::u8, {bytes}}, Memory::cuda);
  std::vector<Tensor> images;
  for (std::int64_t offset = 0; const auto& [text, header] : files) {
    // A grey image comes as RGB too.
    const auto [height, width] = header.size;
    images.push_back(strided_view(memory, {height, width, header.channels}, {width * 3, 3, 1}, offset));
    offset += padded_bytes(header.size);
  }

  const bool has_all = decode_into(files, images, *worker);
  for (std::size_t i = 0; i < files.size(); ++i) {
    const bool has_this = has_all || (files.size() > 1 && decode_into(files.subspan(i, 1), {&images[i], 1}, *worker));
    images[i] = has_this ? upright_view(images[i], files[i].header.orientation) : Tensor();
  }
  return images;
}

}  // namespace ferrule::vision
