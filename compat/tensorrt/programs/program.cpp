#include "programs/program.hpp"

#include <chrono>
#include <csignal>
#include <cstdio>
#include <future>
#include <list>
#include <thread>

#include "api/hints.hpp"
#include "base/unicode.hpp"
#include "cli/terminal.hpp"

namespace ferrule::tensorrt {
namespace {

using Runs = std::vector<Trial::Times>;

void log_line(Severity severity, std::string_view line) {
  say(in_terms_of(Audience::trtexec, line), severity == Severity::warning ? 'W' : 'I');
}

void warm_up(Trial& trial, const Flags& flags) {
  const double seconds = flags.number("warmUp", 200) / 1000;
  for (const cli::Stopwatch stopwatch; stopwatch.seconds() < seconds;) trial.run();
}

void time_as_giexec(Trial& trial, const Flags& flags) {
  const std::vector<Binding>& bindings = trial.session().plan().bindings();
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    print(text("name=", bindings[i].name, ", bindingIndex=", i, ", buffers.size()=", bindings.size()));
  }
  const auto runs = static_cast<int>(flags.number("avgRuns", 10, 1));
  for (auto left = static_cast<int>(flags.number("iterations", 10)); left > 0; --left) {
    double total = 0;
    for (int run = 0; run < runs; ++run)
      total += trial.run().*(flags.has("hostTime") ? &Trial::Times::host : &Trial::Times::compute);
    print(text("Average over ", runs, " runs is ", digits(total / runs), " ms."));
  }
}

Runs run_for_a_while(Trial& trial, const Flags& flags, bool is_alone) {
  const auto least = static_cast<std::size_t>(flags.count("iterations", 10, 1));
  const double seconds = flags.number("duration", 3);
  const std::chrono::duration<double, std::milli> pause(flags.number("idleTime", 0));
  Runs runs;
  for (const cli::Stopwatch stopwatch; runs.size() < least || stopwatch.seconds() < seconds;) {
    runs.push_back(trial.run(is_alone));
    std::this_thread::sleep_for(pause);
  }
  return runs;
}

void time_as_trtexec(std::list<Trial>& trials, const Flags& flags) {
  const bool is_alone = trials.size() == 1;
  const cli::Stopwatch stopwatch;
  std::vector<std::future<Runs>> streams;
  for (Trial& trial : trials) {
    streams.push_back(std::async(is_alone ? std::launch::deferred : std::launch::async, run_for_a_while,
                                 std::ref(trial), std::cref(flags), is_alone));
  }
  Runs runs;
  for (std::future<Runs>& stream : streams) {
    const Runs own = stream.get();
    runs.insert(runs.end(), own.begin(), own.end());
  }
  // Alone, each run is repeated for the device's clock, which the throughput must leave out.
  double busy = 0;
  for (const Trial::Times& run : runs) busy += run.to_device + run.host + run.to_host;
  report_times(runs, is_alone ? busy : stopwatch.seconds() * 1000, flags);
}

void build_and_time(Dialect dialect, const Flags& flags) {
  constexpr std::int64_t most_streams = 256;
  const std::int64_t streams = flags.count("streams", 1, 1);
  if (streams > most_streams)
    refuse(ErrorCode::limit_exceeded, text("--streams is ", streams), text("give at most ", most_streams));
  const cli::Stopwatch stopwatch;
  const std::shared_ptr<Plan> plan = obtain_plan(flags, dialect, log_line);
  const EngineInfo info = plan->engine().info();
  say(text("Engine ready in ", std::to_string(stopwatch.seconds()), " sec, on ", info.device, " (", info.device_name,
           ")"));
  if (info.has_random_weights) say("The weights or ranges are random, so only the times mean anything");
  for (const Binding& binding : plan->bindings()) {
    const std::string line =
        text(binding.is_input ? "Input " : "Output ", in_quotes(binding.name), ": ", with_crosses(binding.type.shape));
    dialect == Dialect::giexec ? print(line) : say(line);
  }
  report_engine(plan, flags);
  if (flags.has("skipInference") || flags.has("cpuOnly")) return;
  std::list<Trial> trials;
  const Log silent = [](Severity, std::string_view) {};
  while (std::ssize(trials) < streams)
    warm_up(trials.emplace_back(plan, flags, trials.empty() ? log_line : silent), flags);
  dialect == Dialect::giexec ? time_as_giexec(trials.front(), flags) : time_as_trtexec(trials, flags);
  report_details(trials.front(), flags);
}

}  // namespace

int run_program(Dialect dialect, int count, char** words) {
  std::string command;
  for (int i = 0; i < count; ++i) command += text(" ", words[i]);
  const auto verdict = [&](const char* state) {
    return text("&&&& ", state, " TensorRT.trtexec [Ferrule] #", command);
  };
  // With these two ignored, the write fails and its error is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    if (dialect == Dialect::trtexec) print(verdict("RUNNING"));
    const Flags flags({words + std::min(count, 1), words + count}, log_line);
    if (count <= 1 || flags.has("help")) print(usage());
    if (!flags.has("help") && !flags.has("dryRun")) build_and_time(dialect, flags);
    if (dialect == Dialect::trtexec) print(verdict("PASSED"));
    return 0;
  } catch (const std::exception&) {
    Error error = current_error();
    error.hint = in_terms_of(Audience::trtexec, error.hint);
    say(to_string(error), 'E');
    if (dialect == Dialect::trtexec) std::puts(printable(verdict("FAILED")).c_str());
    return 1;
  }
}

}  // namespace ferrule::tensorrt
