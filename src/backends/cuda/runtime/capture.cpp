#include "backends/cuda/runtime/capture.hpp"

#include <atomic>

namespace ferrule::cuda {
namespace {

struct Kept {
  std::shared_ptr<const void> object;
  Kept* next = nullptr;
};

std::atomic<Kept*> dead = nullptr;

void report_dead(void* address) {
  auto* const kept = static_cast<Kept*>(address);
  kept->next = dead.load();
  while (!dead.compare_exchange_weak(kept->next, kept)) {
  }
}

}  // namespace

std::optional<Capture> capture_of(Handle stream) {
  const Driver& calls = driver();
  int status = 0;
  check(calls.is_capturing(stream, &status), "use the caller's stream");
  if (status == 0) return std::nullopt;
  Capture capture;
  if (calls.cuda_version >= 11030 && calls.capture_info != nullptr && calls.create_user_object != nullptr) {
    check(calls.capture_info(stream, &status, &capture.id, &capture.graph, nullptr, nullptr),
          "use the caller's stream");
  }
  return capture;
}

void keep_for_graph(Handle graph, std::shared_ptr<const void> object) {
  const Driver& calls = driver();
  auto kept = std::make_unique<Kept>(Kept{.object = std::move(object)});
  Handle user_object = nullptr;
  check(calls.create_user_object(&user_object, kept.get(), report_dead, 1, cu::user_object_no_destructor_sync),
        "tie memory to the caller's graph");
  kept.release();  // NOLINT(bugprone-unused-return-value): the user object owns it
  const Result result = calls.retain_user_object(graph, user_object, 1, cu::graph_user_object_move);
  if (result != 0) calls.release_user_object(user_object, 1);
  check(result, "tie memory to the caller's graph");
}

void release_for_dead_graphs() noexcept {
  if (dead.load(std::memory_order_relaxed) == nullptr) return;
  std::unique_ptr<Kept> kept(dead.exchange(nullptr));
  while (kept) kept.reset(kept->next);
}

}  // namespace ferrule::cuda
