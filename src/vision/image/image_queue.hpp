#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>

#include "ferrule/error.hpp"
#include "vision/image/nvjpeg.hpp"

namespace ferrule::vision {

/// Reads a list of image files ahead of their use, on threads of its own.
class ImageQueue {
 public:
  /// With a `gpu`, JPEG files are decoded there where they can be. `log` hears why they cannot.
  ImageQueue(std::vector<std::string> paths, int threads, std::shared_ptr<Gpu> gpu, Log log);
  ImageQueue(const ImageQueue&) = delete;
  ImageQueue& operator=(const ImageQueue&) = delete;
  ~ImageQueue();

  /// Each image in turn, on the host or on the GPU. It throws what read_image does, and the next call goes on.
  Tensor next();

 private:
  struct Result {
    Tensor image;
    std::exception_ptr failure;
  };
  /// Neighbouring files, which one thread decodes together.
  struct Chunk {
    std::size_t first = 0;
    std::vector<Result> results;
    bool is_ready = false;
  };

  void work();
  /// Null at the end.
  Chunk* claim();
  void read(Chunk& chunk);
  /// Null if the host must decode.
  Nvjpeg* jpeg_decoder();
  void note_slowness(const Error& cause) const;
  void stop();

  std::vector<std::string> paths_;
  std::size_t most_chunks_;
  std::shared_ptr<Gpu> gpu_;
  Log log_;
  std::once_flag opening_;
  std::optional<Nvjpeg> nvjpeg_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Chunk> chunks_;
  std::size_t claimed_ = 0;
  std::size_t given_ = 0;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace ferrule::vision
