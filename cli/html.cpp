// The page is one table with a row for each step, in the order they run. The graph to its left and the arena to its
// right are drawings whose rows are as high as the table's.
#include "html.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "model.hpp"
#include "terminal.hpp"

namespace ferrule::cli {
namespace {

constexpr int row_height = 22;
constexpr int lane_width = 14;
constexpr int arena_width = 280;

constexpr std::string_view page_start = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8882; --dim: #888; --blue: #3d8bff; --red: #e5484d }
body { font: 13px system-ui, sans-serif; margin: 24px }
h1 { font-size: 20px; overflow-wrap: anywhere }
dl { display: grid; grid-template-columns: max-content auto; gap: 3px 16px; overflow-wrap: anywhere }
dt, th, h2 { color: var(--dim); font: inherit; text-align: left }
dd { margin: 0 }
main { display: flex; gap: 12px; margin-top: 24px }
h2 { height: 22px; line-height: 22px; margin: 0; white-space: nowrap }
svg { display: block }
table { flex: 1; align-self: start; border-spacing: 0; table-layout: fixed; width: 100%; min-width: 760px }
td, th { height: 22px; line-height: 18px; padding: 0 6px; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
tr:nth-child(even) { background: var(--faint) }
tr:target, tr:hover { background: #3d8bff40 }
.time { text-align: right; font-variant-numeric: tabular-nums }
.bar { height: 10px; background: var(--blue) }
.reference { color: var(--red) }
path { fill: none; stroke: var(--dim); stroke-width: 1.5 }
circle { fill: var(--blue) }
rect { stroke: Canvas; opacity: .8 }
rect:hover { opacity: 1; stroke: CanvasText }
</style>
)";

/// Everything from the model passes through this.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    result += is_markup ? join("&#", static_cast<int>(letter), ";") : std::string(1, letter);
  }
  return result;
}

std::string summary(const EngineInfo& info, const PlanInfo& plan, double milliseconds) {
  std::vector<std::vector<std::string>> rows = {{"model", info.source}, {"device", describe_device(info)}};
  add_tensor_rows(rows, "input", plan.inputs);
  add_tensor_rows(rows, "output", plan.outputs);
  rows.push_back({"steps", join(plan.steps.size(), ", from ", info.layers, " layers; ", fixed(milliseconds, 3),
                                " ms when run one at a time")});
  rows.push_back({"memory", join(format_bytes(plan.weight_bytes), " of weights, and an arena of ",
                                 format_bytes(plan.arena_bytes))});
  std::string html = "<dl>";
  for (const auto& row : rows) html += join("<dt>", row[0], "<dd>", escaped(row[1]), "\n");
  return html + "</dl>";
}

/// A step keeps its lane until the last step that reads it.
std::vector<int> assign_lanes(const std::vector<StepInfo>& steps) {
  std::vector<int> last_reader(steps.size());
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const int source : steps[i].sources) last_reader.at(source) = i;
  }
  std::vector<int> lanes;
  std::vector<int> busy_until;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const auto lane = std::ranges::find_if(busy_until, [i](int row) { return row <= i; }) - busy_until.begin();
    if (lane == std::ssize(busy_until)) busy_until.emplace_back();
    busy_until[lane] = last_reader[i];
    lanes.push_back(static_cast<int>(lane));
  }
  return lanes;
}

std::string graph(const std::vector<StepInfo>& steps) {
  const std::vector<int> lanes = assign_lanes(steps);
  const auto x = [&](int step) { return lanes[step] * lane_width + lane_width / 2; };
  const auto y = [](int step) { return step * row_height + row_height / 2; };
  std::string edges;
  std::string nodes;
  int width = lane_width;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const int bend = y(i) - row_height / 2;
    for (const int from : steps[i].sources) {
      edges += join("<path d='M", x(from), " ", y(from), "V", y(i - 1), "C", x(from), " ", bend, " ", x(i), " ", bend,
                    " ", x(i), " ", y(i), "'/>");
    }
    nodes +=
        join("<circle r='4' cx='", x(i), "' cy='", y(i), "'><title>", escaped(steps[i].name), "</title></circle>\n");
    width = std::max(width, x(i) + lane_width / 2);
  }
  return join("<section><h2>graph</h2><svg id='graph' width='", width, "' height='", steps.size() * row_height, "'>",
              edges, nodes, "</svg></section>");
}

std::string table(const std::vector<StepInfo>& steps, const std::vector<double>& milliseconds) {
  const double longest = milliseconds.empty() ? 0 : std::ranges::max(milliseconds);
  const auto cell = [](std::string_view text) { return join("<td title='", escaped(text), "'>", escaped(text)); };
  std::string html =
      "<table><tr><th>layers<th style='width:11%'>operation<th style='width:16%'>kernel<th style='width:20%'>output"
      "<th class='time' style='width:56px'>ms<th style='width:12%'>\n";
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = steps[i];
    html += join("<tr id='step", i, step.is_reference ? "' class='reference'>" : "'>", cell(step.name),
                 cell(step.operation), cell(step.kernel), cell(step.outputs.empty() ? "" : to_string(step.outputs[0])),
                 "<td class='time'>", fixed(milliseconds[i], 4),
                 "<td><div class='bar' style='width:", fixed(longest > 0 ? 100 * milliseconds[i] / longest : 0, 1),
                 "%'></div>\n");
  }
  return html + "</table>";
}

std::string arena(const PlanInfo& plan) {
  const auto across = [&](std::int64_t bytes) {
    return fixed(static_cast<double>(bytes) * arena_width / static_cast<double>(plan.arena_bytes), 2);
  };
  std::string html = join("<section><h2>arena, 0 to ", format_bytes(plan.arena_bytes), "</h2><svg id='arena' width='",
                          arena_width, "' height='", plan.steps.size() * row_height, "'>");
  for (const ArenaBlock& block : plan.arena) {
    html += join("<a href='#step", block.first_step, "'><rect x='", across(block.offset), "' width='",
                 across(block.bytes), "' y='", block.first_step * row_height, "' height='",
                 (block.last_step - block.first_step + 1) * row_height, "' fill='hsl(", block.first_step * 47 % 360,
                 " 60% 58%)'><title>", format_bytes(block.bytes), " for ",
                 escaped(plan.steps.at(block.first_step).name), "</title></rect></a>\n");
  }
  return html + "</svg></section>";
}

}  // namespace

std::string plan_page(const std::string& title, const EngineInfo& info, const PlanInfo& plan,
                      const std::vector<StepTime>& times) {
  // Past a shape that depends on data, only a run knows the steps.
  std::vector<StepInfo> steps;
  std::vector<double> milliseconds;
  double total = 0;
  for (const StepTime& time : times) {
    const std::size_t i = steps.size();
    steps.push_back(time.step);
    if (i < plan.steps.size() && plan.steps[i].name == time.step.name) steps[i].sources = plan.steps[i].sources;
    milliseconds.push_back(time.milliseconds);
    total += time.milliseconds;
  }
  return join(page_start, "<title>", escaped(title), "</title><h1>", escaped(title), "</h1>",
              summary(info, plan, total), "<main>", graph(steps), table(steps, milliseconds), arena(plan),
              "</main></html>");
}

}  // namespace ferrule::cli
