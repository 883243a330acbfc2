// The stand-in's streams. It follows one capture by the caller at a time, and on request the order of all work.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "shared.hpp"

namespace {

constexpr int relaxed_mode = 2;
constexpr int not_ready = 600;
constexpr int capture_unsupported = 900;

/// For each stream, how much of its work is known to have finished.
using Clock = std::map<Handle, int>;

struct UserObject {
  void* data;
  void (*destroy)(void*);
};

struct State {
  std::mutex mutex;
  bool watches_order = false;
  /// By stream or event.
  std::map<Handle, Clock> clocks;
  Clock host;
  Clock issued;

  Handle capturing = nullptr;
  Handle graph = nullptr;
  std::uint64_t captures = 0;
  bool is_spoilt = false;
  void* host_data = nullptr;
  std::multimap<Handle, UserObject> objects;
};

/// Not on the heap, where tests make allocation fail, and never destroyed.
State& state() {
  alignas(State) static char room[sizeof(State)];  // NOLINT(modernize-avoid-c-arrays)
  static State& made = *new (room) State;
  return made;
}

thread_local int capture_mode = 0;

/// Null and 1 are the legacy stream, and 2 is the thread's own.
Handle identity(Handle stream) {
  static std::atomic<std::uintptr_t> threads = 2;
  thread_local const std::uintptr_t own = ++threads;
  const auto number = reinterpret_cast<std::uintptr_t>(stream);
  return reinterpret_cast<Handle>(number == 2 ? own : std::max<std::uintptr_t>(number, 1));  // NOLINT(*-int-to-ptr)
}

void merge(Clock& into, const Clock& from) {
  for (const auto& [stream, count] : from) into[stream] = std::max(into[stream], count);
}

template <class Change>
int order(const char* call, bool valid, const Change& change) {
  const std::lock_guard lock(state().mutex);
  if (state().watches_order) change(state());
  return outcome(call, valid);
}

}  // namespace

int add_work(const char* call, Handle stream, bool valid) {
  Handle own = identity(stream);
  return order(call, valid, [&](State& all) { all.clocks[own][own] = ++all.issued[own]; });
}

int disturb_capture() {
  const std::lock_guard lock(state().mutex);
  if (state().capturing == nullptr || capture_mode == relaxed_mode) return 0;
  state().is_spoilt = true;
  return capture_unsupported;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
/// Forgets all work so far, and says whether to follow what comes.
void fake_cuda_watch_order(bool watches) {
  const std::lock_guard lock(state().mutex);
  state().watches_order = watches;
  state().clocks.clear();
  state().host.clear();
  state().issued.clear();
}
/// How many pieces of work might still be running when the next one on `stream` starts.
int fake_cuda_unordered(Handle stream) {
  const std::lock_guard lock(state().mutex);
  Clock done = state().clocks[identity(stream)];
  merge(done, state().host);
  int count = 0;
  for (const auto& [other, issued] : state().issued) count += issued - done[other];
  return count;
}

int cuGraphLaunch(Handle /*graph*/, Handle stream) { return add_work("cuGraphLaunch", stream); }
int cuGraphExecKernelNodeSetParams() { return outcome("cuGraphExecKernelNodeSetParams"); }
int cuLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  function(data);
  state().host_data = data;
  return add_work("cuLaunchHostFunc", stream);
}
/// What the last function that was launched on the host was given.
void* fake_cuda_host_data() { return state().host_data; }
int cuMemsetD32Async(void* /*address*/, unsigned /*value*/, std::size_t /*count*/, Handle stream) {
  return add_work("cuMemsetD32Async", stream);
}
int cuEventRecord(Handle event, Handle stream) {
  return order("cuEventRecord", true, [&](State& all) { all.clocks[event] = all.clocks[identity(stream)]; });
}
int cuStreamWaitEvent(Handle stream, Handle event) {
  return order("cuStreamWaitEvent", true, [&](State& all) { merge(all.clocks[identity(stream)], all.clocks[event]); });
}
int cuEventSynchronize(Handle event) {
  if (const int result = disturb_capture(); result != 0) return result;
  return order("cuEventSynchronize", true, [&](State& all) { merge(all.host, all.clocks[event]); });
}
/// While the order is followed, work is finished only once the host has waited for it.
int cuEventQuery(Handle event) {
  const std::lock_guard lock(state().mutex);
  const auto is_done = [](const auto& work) { return work.second <= state().host[work.first]; };
  return !state().watches_order || std::ranges::all_of(state().clocks[event], is_done) ? 0 : not_ready;
}
int cuCtxSynchronize() {
  return order("cuCtxSynchronize", true, [&](State& all) {
    for (const auto& [stream, clock] : all.clocks) merge(all.host, clock);
  });
}

int cuStreamSynchronize(Handle stream) {
  if (const int result = disturb_capture(); result != 0) return result;
  return order("cuStreamSynchronize", true, [&](State& all) { merge(all.host, all.clocks[identity(stream)]); });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}
/// Ferrule's own captures are relaxed, and are not followed.
int cuStreamBeginCapture_v2(Handle stream, int mode) {
  if (mode == relaxed_mode) return outcome("cuStreamBeginCapture_v2");
  const std::lock_guard lock(state().mutex);
  state().capturing = identity(stream);
  state().is_spoilt = false;
  ++state().captures;
  return make_handle("cuStreamBeginCapture_v2", &state().graph);
}
int cuStreamIsCapturing(Handle stream, int* status) {
  const std::lock_guard lock(state().mutex);
  *status = state().capturing == identity(stream) ? 1 : 0;
  return 0;
}
int cuStreamGetCaptureInfo_v2(Handle stream, int* status, std::uint64_t* id, Handle* graph, const Handle** nodes,
                              std::size_t* count) {
  static const Handle any_node = &state();
  if (nodes != nullptr) *nodes = &any_node;
  if (count != nullptr) *count = 1;
  *id = state().captures;
  *graph = state().graph;
  return cuStreamIsCapturing(stream, status);
}
int cuStreamEndCapture(Handle stream, Handle* graph) {
  const std::lock_guard lock(state().mutex);
  if (state().capturing != identity(stream)) return make_handle("cuStreamEndCapture", graph);
  state().capturing = nullptr;
  *graph = state().graph;
  return state().is_spoilt ? capture_unsupported : 0;
}

int cuUserObjectCreate(UserObject** object, void* data, void (*destroy)(void*)) {
  const int result = make_handle("cuUserObjectCreate", reinterpret_cast<Handle*>(object));
  if (result == 0) **object = {data, destroy};
  return result;
}
int cuUserObjectRelease(UserObject* object) {
  object->destroy(object->data);
  std::free(object);
  return 0;
}
int cuGraphRetainUserObject(Handle graph, UserObject* object) {
  if (const int result = outcome("cuGraphRetainUserObject"); result != 0) return result;
  const std::lock_guard lock(state().mutex);
  state().objects.emplace(graph, *object);
  std::free(object);
  return 0;
}
int cuGraphDestroy(Handle graph) {
  const std::lock_guard lock(state().mutex);
  while (const auto entry = state().objects.extract(graph)) entry.mapped().destroy(entry.mapped().data);
  std::free(graph);
  return outcome("cuGraphDestroy");
}
}
// NOLINTEND(readability-identifier-naming)
