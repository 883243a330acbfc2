// What trtexec prints and writes after it has run.
#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <numeric>
#include <system_error>

#include "base/file.hpp"
#include "base/unicode.hpp"
#include "cli/json.hpp"
#include "cli/timing.hpp"
#include "core/inspector.hpp"
#include "core/refitter.hpp"
#include "programs/program.hpp"

namespace ferrule::tensorrt {
namespace {

using Times = Trial::Times;

using cli::Json;

void export_json(const Flags& flags, std::string_view flag, const std::string& content) {
  if (flags.has(flag)) write_file(flags.value(flag), content + "\n");
}

void report_outputs(const Trial& trial, const Plan& plan, const Flags& flags) {
  Json entries = Json::array();
  if (flags.has("dumpOutput")) say("Output Tensors:");
  for (int index = 0; index < std::ssize(plan.bindings()); ++index) {
    if (plan.binding(index).is_input) continue;
    const Tensor tensor = trial.fetch(index).as(DType::f64);
    const Reals values(tensor.values<double>().begin(), tensor.values<double>().end());
    std::string spaced;
    for (const double value : flags.has("dumpOutput") ? values : Reals())
      spaced += text(spaced.empty() ? "" : " ", digits(value));
    const std::string& name = plan.binding(index).name;
    if (flags.has("dumpOutput")) say(text(name, ": (", with_crosses(tensor.shape()), ")")), say(spaced);
    if (flags.has("exportOutput"))
      entries.push(Json::object({{"name", name}, {"dimensions", with_crosses(tensor.shape())}, {"values", values}}));
  }
  export_json(flags, "exportOutput", entries.text());
}

void dump_raw_bindings(const Trial& trial, const Plan& plan) {
  for (int index = 0; index < std::ssize(plan.bindings()); ++index) {
    const Tensor tensor = trial.fetch(index);
    std::string path = text(plan.binding(index).name, plan.binding(index).is_input ? ".input." : ".output.");
    for (const std::int64_t extent : tensor.shape()) path += text(extent, ".");
    std::ranges::replace_if(path, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '_');
    write_file(text(path, tensor.dtype(), ".raw"), {static_cast<const char*>(tensor.data()), tensor.byte_count()});
  }
}

/// Each step's time is its median, as in `ferrule bench --profile`.
void report_profile(Session& session, const Flags& flags) {
  constexpr double seconds = 0.5;
  const std::vector<StepTime> steps = cli::profile(session.plan().engine(), session.inputs(), seconds);
  double total = 0;
  for (const StepTime& step : steps) total += step.milliseconds;
  Json entries = std::vector{Json::object({{"count", 1}})};
  if (flags.has("dumpProfile")) say("=== Profile (1 iterations ) ==="), say("Time(ms)\tMedian(ms)\tTime(%)\tLayer");
  for (const auto& [step, time] : steps) {
    const double share = 100 * time / total;
    if (flags.has("dumpProfile"))
      say(text(digits(time, 4), "\t", digits(time, 4), "\t", digits(share, 3), "\t", step.name));
    entries.push(Json::object(
        {{"name", step.name}, {"timeMs", time}, {"averageMs", time}, {"medianMs", time}, {"percentage", share}}));
  }
  export_json(flags, "exportProfile", entries.text());
}

void report_layers(const Plan& plan, const Shapes& shapes, const Flags& flags) {
  if (!flags.has("dumpLayerInfo") && !flags.has("verbose") && !flags.has("exportLayerInfo")) return;
  const std::vector<StepInfo> steps = steps_of(plan, shapes);
  for (int index = 0; index < std::ssize(steps) && (flags.has("dumpLayerInfo") || flags.has("verbose")); ++index)
    say(describe_layer(steps, index, false));
  export_json(flags, "exportLayerInfo", describe_engine(plan, steps, true));
}

void compare_output(const std::string& name, const Tensor& output, const std::string& path, const Flags& flags) {
  const Tensor actual = output.as(DType::f64);
  const Tensor expected = read_raw(path, output.type()).as(DType::f64);
  const double absolute = flags.number("atol", 1e-5);
  const double relative = flags.number("rtol", 1e-5);
  const auto are_close = [&](double a, double b) {
    return a == b || std::abs(a - b) <= absolute + relative * std::abs(b);
  };
  const std::span<double> values = actual.values<double>();
  const auto [ours, theirs] = std::ranges::mismatch(values, expected.values<double>(), are_close);
  if (ours == values.end()) return say(text("Output ", in_quotes(name), " matches ", path));
  refuse(ErrorCode::invalid_argument,
         text("element ", ours - values.begin(), " of output ", in_quotes(name), " is ", digits(*ours), ", and ", path,
              " has ", digits(*theirs)),
         "try --noTF32, or wider --atol and --rtol; `ferrule compare` finds the step at fault");
}

std::string statistics(std::vector<double> times, const std::vector<std::string>& percentiles) {
  std::ranges::sort(times);
  const auto at = [&](double percent) { return text(digits(cli::percentile(times, percent)), " ms"); };
  const cli::Spread spread = cli::spread_of(times);
  std::string line = text("min = ", at(0), ", max = ", at(100), ", mean = ", digits(spread.mean),
                          " ms, median = ", digits(spread.median), " ms");
  for (const std::string& percent : percentiles)
    line += text(", percentile(", percent, "%) = ", at(to_number("percentile", percent)));
  return line;
}

double latency(const Times& run) { return run.to_device + run.compute + run.to_host; }

}  // namespace

bool is_named(std::string_view name, std::string_view pattern) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name == pattern;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

std::string digits(double number, int precision) {
  std::array<char, 32> buffer{};
  return {buffer.data(),
          std::to_chars(buffer.begin(), buffer.end(), number, std::chars_format::general, precision).ptr};
}

std::string with_crosses(const Shape& shape) {
  std::string extents;
  for (const std::int64_t extent : shape) extents += text(extents.empty() ? "" : "x", extent);
  return extents;
}

void print(std::string_view line) {
  if (std::puts(printable(line, "\n\t").c_str()) != EOF && std::fflush(stdout) == 0) return;
  refuse(ErrorCode::file_access, text("cannot write the results: ", std::generic_category().message(errno)),
         "check where standard output goes, and that there is room");
}

void say(std::string_view line, char level) {
  std::array<char, 32> stamp{};
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  const std::string stamped = text("[", stamp.data(), "] [", std::string(1, level), "] ", line);
  if (level == 'I') return print(stamped);
  std::fprintf(stderr, "%s\n", printable(stamped, "\n\t").c_str());
}

void report_engine(const std::shared_ptr<Plan>& plan, const Flags& flags) {
  const std::vector<Profile>& profiles = plan->interface().profiles;
  for (std::size_t i = 0; i < profiles.size() && flags.has("dumpOptimizationProfile"); ++i) {
    for (const auto& [name, shapes] : profiles[i]) {
      say(text("Model input ", name, " (profile ", i, "): min=", with_crosses(shapes[0]),
               ", opt=", with_crosses(shapes[1]), ", max=", with_crosses(shapes[2])));
    }
  }
  if (flags.has("dumpRefit")) {
    const Refitter refitter(plan);
    for (const Refitter::Entry& entry : refitter.entries())
      say(text("Weights ", in_quotes(entry.name), ": ", to_string(entry.type)));
  }
  if (flags.has("skipInference") || flags.has("cpuOnly")) report_layers(*plan, {}, flags);
}

void report_details(Trial& trial, const Flags& flags) {
  const Plan& plan = trial.session().plan();
  if (flags.has("dumpOutput") || flags.has("exportOutput")) report_outputs(trial, plan, flags);
  if (flags.has("dumpProfile") || flags.has("exportProfile")) report_profile(trial.session(), flags);
  if (flags.has("dumpRawBindingsToFile")) dump_raw_bindings(trial, plan);
  report_layers(plan, trial.session().inner_shapes(trial.batch()), flags);
  for (const auto& [name, path] : flags.named("loadRefOutputs")) {
    compare_output(name, trial.fetch(plan.index_of(name) % static_cast<int>(plan.bindings().size())), path, flags);
  }
}

void report_times(const std::vector<Times>& runs, double milliseconds, const Flags& flags) {
  const auto column = [&](const auto& part) {
    std::vector<double> times(runs.size());
    std::ranges::transform(runs, times.begin(), part);
    return times;
  };
  const std::vector<double> latencies = column(latency);
  const std::vector<double> computes = column(&Times::compute);
  const auto group = static_cast<std::ptrdiff_t>(flags.number("avgRuns", 10, 1));
  for (std::ptrdiff_t first = 0; first + group <= std::ssize(runs); first += group) {
    const auto mean = [&](const std::vector<double>& times) {
      return digits(std::accumulate(times.begin() + first, times.begin() + first + group, 0.0) /
                    static_cast<double>(group));
    };
    say(text("Average on ", group, " runs - GPU latency: ", mean(computes), " ms - Host latency: ", mean(latencies),
             " ms"));
  }
  const std::vector<std::string> percentiles =
      flags.has("percentile") ? flags.items("percentile") : split("90,95,99", ',');
  say("=== Performance summary ===");
  say(text("Throughput: ", digits(1000 * static_cast<double>(runs.size()) / milliseconds), " qps"));
  say(text("Latency: ", statistics(latencies, percentiles)));
  say(text("Enqueue Time: ", statistics(column(&Times::enqueue), percentiles)));
  say(text("H2D Latency: ", statistics(column(&Times::to_device), percentiles)));
  say(text("GPU Compute Time: ", statistics(computes, percentiles)));
  say(text("D2H Latency: ", statistics(column(&Times::to_host), percentiles)));
  Json entries = Json::array();
  for (const Times& run : flags.has("exportTimes") ? runs : std::vector<Times>()) {
    entries.push(Json::object(
        {{"h2dMs", run.to_device}, {"computeMs", run.compute}, {"d2hMs", run.to_host}, {"latencyMs", latency(run)}}));
  }
  export_json(flags, "exportTimes", entries.text());
}

}  // namespace ferrule::tensorrt
