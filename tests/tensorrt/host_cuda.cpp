// A libcudart whose device is the host, for programs that bring their own buffers to an engine on the CPU.
#include <cstdlib>
#include <cstring>

#pragma GCC visibility push(default)
extern "C" {

int cudaMalloc(void** memory, std::size_t bytes) {
  *memory = std::calloc(bytes + 1, 1);
  return *memory != nullptr ? 0 : 2;
}
int cudaFree(void* memory) { return std::free(memory), 0; }
int cudaMemcpy(void* target, const void* source, std::size_t bytes, int /*kind*/) {
  return std::memmove(target, source, bytes), 0;
}
int cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, int kind, void* /*stream*/) {
  return cudaMemcpy(target, source, bytes, kind);
}
int cudaStreamCreate(void** stream) { return cudaMalloc(stream, 1); }
int cudaStreamDestroy(void* stream) { return cudaFree(stream); }
int cudaStreamSynchronize(void* /*stream*/) { return 0; }
const char* cudaGetErrorString(int status) { return status == 0 ? "no error" : "out of memory"; }
}
#pragma GCC visibility pop
