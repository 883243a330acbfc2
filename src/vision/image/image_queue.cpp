#include "vision/image/image_queue.hpp"

#include <algorithm>
#include <filesystem>

#include "base/fail.hpp"
#include "base/file.hpp"

namespace ferrule::vision {

ImageQueue::ImageQueue(std::vector<std::string> paths, int threads, std::shared_ptr<Gpu> gpu, Log log)
    : paths_(std::move(paths)), most_chunks_(threads + 2), gpu_(std::move(gpu)), log_(std::move(log)) {
  // The host reads a few files in less time than nvJPEG takes to start.
  constexpr std::size_t fewest_files = 8;
  if (paths_.size() < fewest_files) gpu_.reset();
  try {
    while (std::ssize(threads_) < threads && threads_.size() < paths_.size()) threads_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

ImageQueue::~ImageQueue() { stop(); }

void ImageQueue::stop() {
  if (const std::scoped_lock lock(mutex_); true) is_stopping_ = true;
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

ImageQueue::Chunk* ImageQueue::claim() {
  // The GPU's engines share a batch. The limit in bytes bounds the memory of the images that wait.
  const std::size_t most_files = gpu_ ? std::clamp<std::size_t>(paths_.size() / most_chunks_, 1, 64) : 1;
  constexpr std::uintmax_t most_bytes = 6 << 20;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_stopping_ || chunks_.size() < most_chunks_; });
  if (is_stopping_ || claimed_ == paths_.size()) return nullptr;
  const std::size_t first = claimed_;
  for (std::uintmax_t bytes = 0; claimed_ < std::min(paths_.size(), first + most_files) && bytes < most_bytes;) {
    std::error_code error;
    bytes += std::min(std::filesystem::file_size(paths_[claimed_++], error), most_bytes);
  }
  return &chunks_.emplace_back(Chunk{first, std::vector<Result>(claimed_ - first)});
}

void ImageQueue::work() {
  while (Chunk* chunk = claim()) {
    try {
      read(*chunk);
    } catch (...) {
      for (Result& result : chunk->results) result.failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    chunk->is_ready = true;
    changed_.notify_all();
  }
}

void ImageQueue::note_slowness(const Error& cause) const {
  if (log_) log_(Severity::note, join("JPEG files are decoded on the host, which is slower: ", cause.message));
}

Nvjpeg* ImageQueue::jpeg_decoder() {
  std::call_once(opening_, [&] {
    try {
      nvjpeg_.emplace(gpu_);
    } catch (const Exception& exception) {
      note_slowness(exception.error());
    }
  });
  return nvjpeg_ ? &*nvjpeg_ : nullptr;
}

void ImageQueue::read(Chunk& chunk) {
  const auto attempt = [&](std::size_t i, const auto& step) {
    try {
      if (!chunk.results[i].failure) step();
    } catch (const Exception&) {
      chunk.results[i].failure = std::current_exception();
    }
  };
  std::vector<std::string> files(chunk.results.size());
  std::vector<Nvjpeg::File> jpegs;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < files.size(); ++i) {
    attempt(i, [&] { files[i] = read_file(paths_[chunk.first + i]); });
    const bool is_wanted = gpu_ && files[i].starts_with("\xff\xd8") && jpeg_decoder() != nullptr;
    const std::optional<JpegHeader> header = is_wanted ? plain_jpeg_header(files[i]) : std::nullopt;
    if (!header) continue;
    jpegs.push_back({files[i], *header});
    places.push_back(i);
  }
  try {
    const std::vector<Tensor> images = jpegs.empty() ? std::vector<Tensor>() : nvjpeg_->decode(jpegs);
    for (std::size_t i = 0; i < images.size(); ++i) chunk.results[places[i]].image = images[i];
    if (std::ranges::any_of(images, std::logical_not<>())) note_slowness({.message = "nvJPEG refuses some of them"});
  } catch (const Exception& exception) {
    note_slowness(exception.error());
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    Tensor& image = chunk.results[i].image;
    const auto place = [&] { return join("in ", paths_[chunk.first + i]); };
    if (!image) attempt(i, [&] { image = at_place(place, [&] { return decode_image(files[i]); }); });
  }
}

Tensor ImageQueue::next() {
  std::unique_lock lock(mutex_);
  FERRULE_ASSERT(given_ < paths_.size());
  changed_.wait(lock, [&] { return !chunks_.empty() && chunks_.front().is_ready; });
  Chunk& chunk = chunks_.front();
  const Result result = std::move(chunk.results[given_++ - chunk.first]);
  if (given_ == chunk.first + chunk.results.size()) {
    chunks_.pop_front();
    changed_.notify_all();
  }
  if (result.failure) std::rethrow_exception(result.failure);
  return result.image;
}

}  // namespace ferrule::vision
