#include "graph/weight_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/fail.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t least_bytes = 16 << 10;
/// So much stays in memory, which spares a small model the file.
constexpr std::int64_t free_bytes = 1 << 20;

/// Whether the file lies on a disk that has room to spare when it has `bytes`.
bool has_room(int descriptor, std::int64_t bytes) {
  struct statfs disk{};
  rlimit limit{};
  return fstatfs(descriptor, &disk) == 0 && disk.f_type != TMPFS_MAGIC &&
         static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_bsize) > 4 * static_cast<double>(bytes) &&
         getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

/// Repeats pread or pwrite until all the bytes are done.
template <class Transfer>
bool transfer_all(Transfer transfer, int descriptor, const Tensor& tensor, std::int64_t offset) {
  for (std::size_t done = 0; done < tensor.byte_count();) {
    const ssize_t moved = transfer(descriptor, static_cast<char*>(tensor.data()) + done, tensor.byte_count() - done,
                                   offset + static_cast<std::int64_t>(done));
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += moved > 0 ? static_cast<std::size_t>(moved) : 0;
  }
  return true;
}

/// Weights that pass through the heap while they are packed leave holes there, which add up to their whole size.
Tensor mapped_tensor(const TensorType& type) {
  const std::size_t bytes = static_cast<std::size_t>(type.shape.count()) * size_of(type.dtype);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (data == MAP_FAILED) return uninitialised_tensor(type);  // which says what is short
  return Tensor::wrap(data, type,
                      {.owner = std::shared_ptr<void>(data, [bytes](void* start) { munmap(start, bytes); })});
}

}  // namespace

struct WeightFile::Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number); }

  int number;
};

Constant WeightFile::hold(const Constant& constant) {
  if (constant.is_deferred()) return constant;
  const Tensor tensor = constant.tensor();
  const auto bytes = static_cast<std::int64_t>(tensor.byte_count());
  if (bytes < least_bytes || (offered_bytes_ += bytes) <= free_bytes) return constant;
  if (!file_) {
    const int descriptor = open(P_tmpdir, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);  // NOLINT(*-vararg)
    if (descriptor < 0) return constant;
    file_ = std::make_shared<const Descriptor>(descriptor);
  }
  const std::int64_t offset = written_bytes_;
  if (!has_room(file_->number, offset + bytes) || !transfer_all(pwrite, file_->number, tensor, offset)) return constant;
  written_bytes_ += bytes;
  return Constant::deferred(
      tensor.type(), constant.id(), [file = file_, offset, type = tensor.type(), id = constant.id()] {
        Tensor again = mapped_tensor(type);
        if (transfer_all(pread, file->number, again, offset) && content_id(again) == id) return again;
        fail(ErrorCode::file_access, "the temporary file that holds the model's weights cannot be read back",
             join("check the disk of ", P_tmpdir, ", and that the program closes no file descriptor of Ferrule's"));
      });
}

void move_weights_to_file(Graph& graph) {
  WeightFile file;
  bool has_moved = false;
  for (std::size_t index = 0, count = graph.value_capacity(); index < count; ++index) {
    const auto value = static_cast<ValueId>(index);
    const Constant& constant = graph.constant(value);
    if (!constant || constant.is_deferred()) continue;
    const Constant held = file.hold(constant);
    if (!held.is_deferred()) continue;
    graph.replace_uses(value, graph.add_constant(held));
    has_moved = true;
  }
  if (!has_moved) return;
  graph.remove_dead_code();
#ifdef __GLIBC__
  // Otherwise they leave holes in the heap, which packed weights do not use.
  malloc_trim(0);
#endif
}

}  // namespace ferrule
