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
#include "programs/program.hpp"

namespace ferrule::tensorrt {
namespace {

using Times = Trial::Times;

std::string json(double number) { return std::isfinite(number) ? digits(number, 9) : "null"; }

std::string json(std::string_view chars) {
  std::string escaped;
  for (const char letter : chars)
    escaped += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return in_quotes(escaped);
}

void export_list(const std::string& path, const std::vector<std::string>& entries, std::string_view before = "",
                 std::string_view after = "") {
  if (path.empty()) return;
  std::string content = text(before, "[");
  for (const std::string& entry : entries) content += text(&entry == entries.data() ? "\n  " : ",\n  ", entry);
  write_file(path, text(content, "\n]", after, "\n"));
}

void report_outputs(const Trial& trial, const Plan& plan, const Flags& flags) {
  std::vector<std::string> entries;
  if (flags.has("dumpOutput")) say("Output Tensors:");
  for (int index = 0; index < std::ssize(plan.bindings()); ++index) {
    if (plan.binding(index).is_input) continue;
    const Tensor tensor = trial.fetch(index).as(DType::f64);
    std::string spaced;
    std::string listed;
    for (const double value : tensor.values<double>()) {
      spaced += text(spaced.empty() ? "" : " ", digits(value));
      listed += text(listed.empty() ? "" : ", ", json(value));
    }
    const std::string& name = plan.binding(index).name;
    if (flags.has("dumpOutput")) say(text(name, ": (", with_crosses(tensor.shape()), ")")), say(spaced);
    entries.push_back(text(R"({"name": )", json(name), R"(, "dimensions": )", json(with_crosses(tensor.shape())),
                           R"(, "values": [)", listed, "]}"));
  }
  export_list(flags.value("exportOutput"), entries);
}

void report_profile(Session& session, const Flags& flags) {
  constexpr int runs = 10;
  std::vector<StepTime> steps = session.profile_steps();
  for (int run = 1; run < runs; ++run) {
    const std::vector<StepTime> again = session.profile_steps();
    for (std::size_t i = 0; i < std::min(steps.size(), again.size()); ++i)
      steps[i].milliseconds += again[i].milliseconds;
  }
  double total = 0;
  for (const StepTime& step : steps) total += step.milliseconds;
  std::vector<std::string> entries = {text(R"({"count": )", runs, "}")};
  if (flags.has("dumpProfile"))
    say(text("=== Profile (", runs, " iterations ) ===")), say("Time(ms)\tAvg.(ms)\tTime(%)\tLayer");
  for (const auto& [step, time] : steps) {
    const double share = 100 * time / total;
    if (flags.has("dumpProfile"))
      say(text(digits(time, 4), "\t", digits(time / runs, 4), "\t", digits(share, 3), "\t", step.name));
    entries.push_back(text(R"({"name": )", json(step.name), R"(, "timeMs": )", json(time), R"(, "averageMs": )",
                           json(time / runs), R"(, "percentage": )", json(share), "}"));
  }
  export_list(flags.value("exportProfile"), entries);
}

void report_layers(const PlanInfo& plan, const Flags& flags) {
  std::vector<std::string> entries;
  for (const StepInfo& step : plan.steps) {
    if (flags.has("dumpLayerInfo") || flags.has("verbose"))
      say(text("Name: ", step.name, ", LayerType: ", step.operation, ", TacticName: ", step.kernel));
    entries.push_back(text(R"({"Name": )", json(step.name), R"(, "LayerType": )", json(step.operation),
                           R"(, "TacticName": )", json(step.kernel), "}"));
  }
  export_list(flags.value("exportLayerInfo"), entries, R"({"Layers": )", "}");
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
  const auto count = static_cast<double>(times.size());
  const auto at = [&](double percent) {
    return text(digits(times[static_cast<std::size_t>(std::clamp(std::ceil(percent / 100 * count), 1.0, count)) - 1]),
                " ms");
  };
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / count;
  std::string line = text("min = ", at(0), ", max = ", at(100), ", mean = ", digits(mean), " ms, median = ", at(50));
  for (const std::string& percent : percentiles)
    line += text(", percentile(", percent, "%) = ", at(to_number("percentile", percent)));
  return line;
}

double latency(const Times& run) { return run.to_device + run.compute + run.to_host; }

}  // namespace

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

void report_details(Trial& trial, const Flags& flags) {
  const Plan& plan = trial.session().plan();
  if (flags.has("dumpOutput") || flags.has("exportOutput")) report_outputs(trial, plan, flags);
  if (flags.has("dumpProfile") || flags.has("exportProfile")) report_profile(trial.session(), flags);
  report_layers(plan.engine().plan(trial.inner_shapes()), flags);
  for (const auto& [name, path] : flags.named("loadRefOutputs")) {
    compare_output(name, trial.fetch(plan.index_of(name) % static_cast<int>(plan.bindings().size())), path, flags);
  }
}

void report_times(const std::vector<Times>& runs, const Flags& flags) {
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
  double busy = 0;
  for (const Times& run : runs) busy += run.to_device + run.host + run.to_host;
  const std::vector<std::string> percentiles =
      flags.has("percentile") ? flags.items("percentile") : split("90,95,99", ',');
  say("=== Performance summary ===");
  say(text("Throughput: ", digits(1000 * static_cast<double>(runs.size()) / busy), " qps"));
  say(text("Latency: ", statistics(latencies, percentiles)));
  say(text("Enqueue Time: ", statistics(column(&Times::enqueue), percentiles)));
  say(text("H2D Latency: ", statistics(column(&Times::to_device), percentiles)));
  say(text("GPU Compute Time: ", statistics(computes, percentiles)));
  say(text("D2H Latency: ", statistics(column(&Times::to_host), percentiles)));
  std::vector<std::string> entries;
  for (const Times& run : flags.has("exportTimes") ? runs : std::vector<Times>()) {
    entries.push_back(text(R"({"h2dMs": )", json(run.to_device), R"(, "computeMs": )", json(run.compute),
                           R"(, "d2hMs": )", json(run.to_host), R"(, "latencyMs": )", json(latency(run)), "}"));
  }
  export_list(flags.value("exportTimes"), entries);
}

}  // namespace ferrule::tensorrt
