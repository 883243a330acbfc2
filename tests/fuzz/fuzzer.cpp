// libFuzzer's entry points. FERRULE_FUZZ_TARGET names the target.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <new>
#include <vector>

#include "mutate.hpp"
#include "targets.hpp"

namespace {

std::string_view target;

/// A sanitizer ends the process when memory runs out. So, while an input runs, larger requests fail as they would
/// on a small machine, and what follows a failure is fuzzed too.
constexpr std::size_t largest_request = std::size_t{16} << 20;
thread_local bool is_running = false;

/// Most of a corpus is refusals, whose offspring are refused too. So half of the mutations start from a model that was
/// built, and are kept while the model still builds, whether or not they reach new code.
struct Lineage {
  std::string first;
  std::string latest;
};
std::vector<Lineage> lineages;
Lineage* parent = nullptr;
bool has_read_corpus = false;

}  // namespace

extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

// The linker's --wrap gives these names. _Znwm is operator new.
void* __real_aligned_alloc(std::size_t alignment, std::size_t size);
void* __real__Znwm(std::size_t size);

void* __wrap_aligned_alloc(std::size_t alignment, std::size_t size) {
  return is_running && size > largest_request ? nullptr : __real_aligned_alloc(alignment, size);
}

void* __wrap__Znwm(std::size_t size) {
  if (is_running && size > largest_request) throw std::bad_alloc();
  return __real__Znwm(size);
}

int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* name = std::getenv("FERRULE_FUZZ_TARGET");
  if (name == nullptr) {
    std::fputs("set FERRULE_FUZZ_TARGET to one of the targets in tests/fuzz/targets.hpp\n", stderr);
    std::exit(2);
  }
  target = name;
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  auto* letters = reinterpret_cast<char*>(data);
  has_read_corpus = true;
  parent = seed % 2 == 0 && !lineages.empty() ? &lineages[seed / 2 % lineages.size()] : nullptr;
  if (parent != nullptr && seed % 31 == 0) parent->latest = parent->first;
  const std::string_view source = parent != nullptr ? parent->latest : std::string_view(letters, size);
  // The parsers themselves need the inputs that have lost their structure.
  const std::string changed = seed % 6 == 1 ? "" : ferrule::testing::mutate(target, source, seed);
  return changed.empty() || changed.size() > most ? LLVMFuzzerMutate(data, size, most) : changed.copy(letters, most);
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::clock_t start = std::clock();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  is_running = true;
  const bool was_built = ferrule::testing::exercise(target, input);
  is_running = false;
  // A slow input is kept out of the corpus, since its offspring would be slow too.
  if (std::clock() - start > CLOCKS_PER_SEC / 10) return -1;
  if (was_built && !has_read_corpus) lineages.push_back({std::string(input), std::string(input)});
  if (was_built && parent != nullptr) parent->latest = input;
  return 0;
}
}
