#include "programs/program.hpp"

#include <chrono>
#include <csignal>
#include <cstdio>

#include "api/hints.hpp"
#include "base/unicode.hpp"

namespace ferrule::tensorrt {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void log_line(Severity severity, std::string_view line) {
  say(in_terms_of(Audience::trtexec, line), severity == Severity::warning ? 'W' : 'I');
}

void warm_up(Trial& trial, const Flags& flags) {
  const double seconds = flags.number("warmUp", 200) / 1000;
  for (const Clock::time_point start = Clock::now(); seconds_since(start) < seconds;) trial.run();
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

void time_as_trtexec(Trial& trial, const Flags& flags) {
  const auto least = static_cast<std::size_t>(flags.number("iterations", 10, 1));
  const double seconds = flags.number("duration", 3);
  std::vector<Trial::Times> runs;
  for (const Clock::time_point start = Clock::now(); runs.size() < least || seconds_since(start) < seconds;)
    runs.push_back(trial.run());
  report_times(runs, flags);
}

void build_and_time(Dialect dialect, const Flags& flags) {
  const Clock::time_point start = Clock::now();
  const std::shared_ptr<Plan> plan = obtain_plan(flags, dialect, log_line);
  const EngineInfo info = plan->engine().info();
  say(text("Engine ready in ", std::to_string(seconds_since(start)), " sec, on ", info.device, " (", info.device_name,
           ")"));
  if (info.has_random_weights) say("The weights are random, so only the times mean anything");
  for (const Binding& binding : plan->bindings()) {
    const std::string line =
        text(binding.is_input ? "Input " : "Output ", in_quotes(binding.name), ": ", with_crosses(binding.type.shape));
    dialect == Dialect::giexec ? print(line) : say(line);
  }
  if (flags.has("buildOnly") || flags.has("skipInference")) return;
  Trial trial(plan, flags, log_line);
  warm_up(trial, flags);
  (dialect == Dialect::giexec ? time_as_giexec : time_as_trtexec)(trial, flags);
  report_details(trial, flags);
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
    if (!flags.has("help")) build_and_time(dialect, flags);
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
