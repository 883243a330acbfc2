#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "base/gpu.hpp"
#include "vision/image/codecs.hpp"

namespace ferrule::vision {

/// Decodes JPEG files into a GPU's memory, with its JPEG engines if it has any. Any thread may use it.
class Nvjpeg {
 public:
  struct File {
    std::string_view bytes;
    JpegHeader header;
  };

  /// Throws ErrorCode::unsupported if the library is missing or does not start.
  explicit Nvjpeg(std::shared_ptr<Gpu> gpu);
  Nvjpeg(const Nvjpeg&) = delete;
  Nvjpeg& operator=(const Nvjpeg&) = delete;
  ~Nvjpeg();

  /// Upright images, which may be strided. A file that the library refuses gives an empty tensor.
  std::vector<Tensor> decode(std::span<const File> files);

 private:
  /// What one call needs for itself.
  struct Worker {
    void* state = nullptr;
    std::size_t batch = 0;
    std::shared_ptr<void> stream;
    bool is_idle = true;
  };
  using Loan = std::unique_ptr<Worker, std::function<void(Worker*)>>;

  /// Waits if all are busy.
  Loan take_worker();
  bool decode_into(std::span<const File> files, std::span<const Tensor> images, Worker& worker);

  std::shared_ptr<Gpu> gpu_;
  void* handle_ = nullptr;
  bool has_engines_ = false;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::list<Worker> workers_;
};

}  // namespace ferrule::vision
