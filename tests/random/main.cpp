// Compares engines with the reference on seeded random graphs, and prints each failure cut down to a small graph.
// Graphs run in child processes, so that a crash, a hang or a lost GPU is a failure like any other.
#include <getopt.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <ctime>
#include <iostream>

#include "base/fail.hpp"
#include "maker.hpp"
#include "trial.hpp"

namespace ferrule::testing {
namespace {

constexpr const char* usage = R"(usage: random_graphs [OPTION...]
  --device cpu|cuda[:N]        cpu by default; the status is 77 if it is absent
  --precision fp32|tf32|fp16   fp32 by default
  --first SEED  --count N      0 and 1000 by default
  --motifs N                   the most in a graph, each of a layer or several; 8 by default
  --large                      only graphs that start from a large image
  --seconds S                  start no graph, and shrink none, after this time
  --shrink N                   the most attempts to cut a failure down; 300 by default
  --no-values                  only plan, compile and launch, for the stand-in driver
  --verbose                    print each graph and its steps
)";

struct Options {
  Setting setting;
  Maker::Size size;
  std::int64_t first = 0;
  std::int64_t count = 1000;
  std::int64_t deadline = INT64_MAX;
  std::int64_t attempts = 300;
  bool is_verbose = false;

  bool has_time() const { return std::time(nullptr) < deadline; }
};

std::optional<Options> parse(int count, char** words) {
  const std::vector<option> known = {{"device", 1, nullptr, 'd'},
                                     {"precision", 1, nullptr, 'p'},
                                     {"first", 1, nullptr, 'f'},
                                     {"count", 1, nullptr, 'c'},
                                     {"seconds", 1, nullptr, 't'},
                                     {"shrink", 1, nullptr, 's'},
                                     {"no-values", 0, nullptr, 'n'},
                                     {"verbose", 0, nullptr, 'v'},
                                     {"motifs", 1, nullptr, 'm'},
                                     {"large", 0, nullptr, 'l'},
                                     {}};
  const std::map<std::string, Precision> precisions = {
      {"fp32", Precision::fp32}, {"tf32", Precision::tf32}, {"fp16", Precision::fp16}};
  Options options;
  for (int letter = 0; (letter = getopt_long(count, words, "", known.data(), nullptr)) != -1;) {
    if (letter == '?' || (letter == 'p' && !precisions.contains(optarg))) return std::nullopt;
    if (letter == 'd') options.setting.device = optarg;
    if (letter == 'p') options.setting.precision = precisions.at(optarg);
    if (letter == 'f') options.first = std::atoll(optarg);
    if (letter == 'c') options.count = std::atoll(optarg);
    if (letter == 't') options.deadline = std::time(nullptr) + std::atoll(optarg);
    if (letter == 's') options.attempts = std::atoll(optarg);
    if (letter == 'm') options.size.most_motifs = std::max(2, std::atoi(optarg));
    if (letter == 'l') options.size.large_one_in = 1;
    if (letter == 'n') options.setting.checks_values = false;
    if (letter == 'v') options.is_verbose = true;
  }
  return optind == count ? std::optional(options) : std::nullopt;
}

/// In memory that the children share.
struct Tally {
  std::int64_t seed = 0;
  std::int64_t layers = 0;
  std::int64_t resized = 0;
  std::int64_t ill_conditioned = 0;
  bool is_made = false;
  std::array<char, 16384> fault{};
};

/// What `body` gives in a child process, or how the child died.
std::string isolated(Tally& tally, const std::function<std::string()>& body) {
  tally.fault = {};
  std::cout.flush();
  const pid_t child = fork();
  FERRULE_ASSERT(child >= 0);
  if (child == 0) {
    try {
      body().copy(tally.fault.data(), tally.fault.size() - 1);
    } catch (const std::exception& exception) {
      std::strncpy(tally.fault.data(), exception.what(), tally.fault.size() - 1);
    }
    std::cout.flush();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return join("the process ended: ", strsignal(WTERMSIG(status)));
  return status != 0 ? join("the process ended with status ", WEXITSTATUS(status)) : tally.fault.data();
}

/// A graph that takes this much processor time is taken to hang.
void restart_watchdog() {
  const itimerval limit{.it_value = {.tv_sec = 180}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

/// Goes on from `tally.seed`, and stops at the first fault.
std::string run_seeds(const Options& options, Tally& tally) {
  for (; tally.seed < options.first + options.count && options.has_time(); ++tally.seed) {
    restart_watchdog();
    tally.is_made = false;
    const Recipe recipe = Maker(tally.seed, options.size).make();
    tally.is_made = true;
    if (options.is_verbose) std::cout << "seed " << tally.seed << "\n" << recipe.describe() << std::flush;
    const Verdict verdict = try_recipe(recipe, options.setting, tally.seed);
    for (const StepInfo& step : verdict.steps) {
      if (options.is_verbose)
        std::cout << "  step " << step.name << ": " << step.operation << " by " << step.kernel << "\n";
    }
    if (!verdict.fault.empty()) return verdict.fault;
    tally.layers += std::ssize(recipe.layers);
    tally.resized += verdict.was_resized ? 1 : 0;
    tally.ill_conditioned += verdict.is_ill_conditioned ? 1 : 0;
  }
  return {};
}

void report(const Options& options, Tally& tally, std::string fault) {
  std::cout << "FAILED seed " << tally.seed << ": " << fault.substr(0, fault.find('\n')) << "\n";
  const auto fails = [&](const Recipe& recipe) {
    if (!options.has_time()) return false;
    const std::string found = isolated(tally, [&] {
      restart_watchdog();
      return try_recipe(recipe, options.setting, tally.seed).fault;
    });
    if (!found.empty()) fault = found;
    return !found.empty();
  };
  if (tally.is_made) std::cout << shrink(Maker(tally.seed, options.size).make(), options.attempts, fails).describe();
  std::cout << "  " << fault << "\n\n";
}

std::string absence_of(const std::string& device) {
  Network network;
  network.output("y", network.relu(network.input("x", {DType::f32, {1}})));
  try {
    build(network, {.device = device, .effort = 0});
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::no_device) return exception.error().message;
  }
  return {};
}

int run(const Options& options) {
  void* memory = mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  FERRULE_ASSERT(memory != MAP_FAILED);
  Tally& tally = *new (memory) Tally{.seed = options.first};
  if (const std::string why = isolated(tally, [&] { return absence_of(options.setting.device); }); !why.empty()) {
    std::cout << "skipped: " << why << "\n";
    return 77;
  }
  std::int64_t failures = 0;
  for (std::string fault; !(fault = isolated(tally, [&] { return run_seeds(options, tally); })).empty(); ++tally.seed) {
    report(options, tally, fault);
    ++failures;
  }
  std::cout << join(tally.seed - options.first, " graphs from seed ", options.first, " on ", options.setting.device,
                    ": ", failures, " failed, ", tally.ill_conditioned, " ill-conditioned, ", tally.resized,
                    " also run at other sizes, ", tally.layers, " layers\n");
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace ferrule::testing

int main(int count, char** words) {
  const auto options = ferrule::testing::parse(count, words);
  if (options) return ferrule::testing::run(*options);
  std::cerr << ferrule::testing::usage;
  return 2;
}
