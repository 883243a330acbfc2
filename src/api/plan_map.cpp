#include "api/plan_map.hpp"

#include <algorithm>

namespace ferrule {
namespace {

struct Write {
  int step = 0;
  const Layout* layout = nullptr;
};

/// Several steps write the parts of a concatenation. A reader of just one part depends on its writer alone.
void add_sources(const std::vector<Write>& writes, const Operand& operand, std::vector<int>& sources) {
  const auto part = std::ranges::find_if(writes, [&](const Write& write) { return *write.layout == operand.layout; });
  for (const Write& write : writes) {
    if (part == writes.end() || write.step == part->step) sources.push_back(write.step);
  }
}

}  // namespace

void map_plan(const Plan& plan, PlanInfo& info) {
  std::vector<std::vector<Write>> writes(plan.buffers.size());
  std::vector<int> last_use(plan.buffers.size());
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    for (const std::vector<Operand>* operands : {&step.inputs, &step.extras}) {
      for (const Operand& operand : *operands) {
        if (operand.buffer == Operand::no_buffer) continue;
        add_sources(writes[operand.buffer], operand, info.steps[i].sources);
        last_use[operand.buffer] = i;
      }
    }
    std::vector<int>& sources = info.steps[i].sources;
    std::ranges::sort(sources);
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
    const auto write = [&](int buffer, const Layout* layout) {
      if (buffer == Operand::no_buffer) return;
      writes[buffer].push_back({i, layout});
      last_use[buffer] = i;
    };
    for (const Operand& output : step.outputs) write(output.buffer, &output.layout);
    write(step.scratch, nullptr);
  }
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (buffer.kind != Buffer::Kind::arena || buffer.bytes == 0 || writes[i].empty()) continue;
    info.arena.push_back({buffer.place, buffer.bytes, writes[i].front().step, last_use[i]});
  }
}

}  // namespace ferrule
