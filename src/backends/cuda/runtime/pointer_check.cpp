#include "backends/cuda/runtime/pointer_check.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

/// 0 if the driver does not tell. Every attribute that is asked for fits.
std::uint64_t attribute_of(const void* address, int attribute) {
  std::uint64_t value = 0;
  return driver().pointer_attribute(&value, attribute, address) == 0 ? value : 0;
}

}  // namespace

bool is_known_to_cuda(const void* address) { return attribute_of(address, cu::pointer_attribute_memory_type) != 0; }

void PointerCheck::operator()(const Tensor& tensor, std::string_view role, std::size_t index) {
  if (tensor.memory() != Memory::cuda || tensor.count() == 0) return;
  const auto* first = static_cast<const char*>(tensor.data());
  const char* end = first + tensor.byte_count();
  const auto holds = [&](std::span<const char> block) {
    return first >= block.data() && end <= block.data() + block.size();
  };
  if (std::ranges::any_of(passed_, holds)) return;
  const auto refuse = [&](const std::string& problem, std::string hint) {
    fail(ErrorCode::invalid_argument, join(role, " ", index, " (", tensor.type(), ") ", problem), std::move(hint));
  };
  const std::uint64_t kind = attribute_of(first, cu::pointer_attribute_memory_type);
  if (kind == 0) {
    refuse("is said to be in GPU memory, but CUDA does not know its address",
           "allocate it with cudaMalloc and keep it alive, or pass it as a host tensor");
  }
  if (int owner = ordinal_; kind == cu::memorytype_device &&
                            driver().pointer_attribute(&owner, cu::pointer_attribute_device_ordinal, first) == 0 &&
                            owner != ordinal_ && attribute_of(first, cu::pointer_attribute_is_managed) == 0) {
    refuse(join("is on cuda:", owner, ", and the engine runs on cuda:", ordinal_),
           "move the tensor, or load the engine on that device");
  }
  void* base = nullptr;
  std::size_t size = 0;
  if (driver().address_range(&base, &size, first) != 0) return;
  std::shift_right(passed_.begin(), passed_.end(), 1);
  passed_[0] = {static_cast<const char*>(base), size};
  const std::ptrdiff_t room = passed_[0].data() + size - first;
  if (room >= end - first) return;
  // Only a plain allocation has to hold the whole tensor; mapped ranges may be joined end to end.
  if (attribute_of(first, cu::pointer_attribute_is_legacy_cuda_ipc_capable) == 0 && is_known_to_cuda(end - 1)) return;
  refuse(join("needs ", tensor.byte_count(), " bytes, but its GPU allocation has ", room),
         join("allocate the number of elements times ", size_of(tensor.dtype()), " bytes"));
}

}  // namespace ferrule::cuda
