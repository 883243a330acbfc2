// RNN, GRU and LSTM. Neither a kernel's source nor which one is expected to be quickest depends on the number of steps
// or of rows.
#include <algorithm>

#include "backends/cuda/families/operands.hpp"
#include "backends/cuda/program_source.hpp"
#include "plan/cell_programs.hpp"

namespace ferrule::cuda {
namespace {

/// Mirrors `Params` in kernels/recurrence.cuh.
struct Params {
  std::array<const void*, Recurrence::continuation + 1> inputs{};
  std::array<void*, 3> outputs{};
  void* scratch = nullptr;
  std::array<std::int64_t, 3> projected_strides{};
  std::int32_t steps = 0;
  std::int32_t rows = 0;
  std::int32_t team_rows = 0;
  std::int32_t first_round = -1;
  std::int32_t last_round = 0;
  std::int32_t reverses = 0;
};

/// How a team of blocks shares one direction's weights. It is most of the kernel's `Config`.
struct Team {
  /// Whether one launch runs every step.
  bool persistent = false;
  /// Whether the weights and the state that they meet are in FP16, for the tensor cores.
  bool has_halves = false;
  std::int64_t gates = 0;
  std::int64_t blocks = 0;
  /// The hidden units of a block, and the lanes of a unit, which is also the most rows that a team takes.
  std::int64_t units = 0;
  std::int64_t split = 0;
  /// A lane's weights, in chunks of four for each gate; and how many of those it keeps on the chip.
  std::int64_t chunks = 0;
  std::int64_t register_chunks = 0;
  std::int64_t shared_chunks = 0;

  std::int64_t threads() const { return units * split; }
  std::int64_t chunk_registers() const { return has_halves ? 8 : 4 * gates; }
  std::int64_t chunk_bytes() const { return threads() * chunk_registers() * 4; }
  std::int64_t streamed_chunks() const { return chunks - register_chunks - shared_chunks; }
  std::int64_t matrix_bytes(std::int64_t rows) const {
    return rows * (has_halves ? chunks * 64 + 16 : chunks * split * 16);
  }
};

Team placed(Team team, std::int64_t hidden, const Properties& properties) {
  // What the kernel needs beside its weights.
  constexpr std::int64_t working_registers = 64;
  const bool is_small_tegra = properties.architecture == 53 || properties.architecture == 62;
  const std::int64_t registers =
      std::min<std::int64_t>((is_small_tegra ? 32768 : 65536) / round_up(team.threads(), 128), 248);
  team.chunks = divide_up(hidden, 4 * team.split);
  team.register_chunks =
      std::clamp<std::int64_t>((registers - working_registers) / team.chunk_registers(), 1, team.chunks);
  const std::int64_t room = team.persistent ? properties.shared_bytes - 2 * team.matrix_bytes(team.split) : 0;
  team.shared_chunks = std::clamp<std::int64_t>(room / team.chunk_bytes(), 0, team.chunks - team.register_chunks);
  return team;
}

std::vector<Team> teams_for(std::int64_t gates, std::int64_t hidden, Precision precision,
                            const Properties& properties) {
  constexpr std::int64_t most_threads = 512;
  const std::int64_t most_blocks = properties.tier == Tier::hopper ? 8 : 1;
  std::vector<Team> teams;
  for (std::int64_t blocks = 1; blocks <= most_blocks && (blocks == 1 || hidden >= 16 * blocks); blocks *= 2) {
    const std::int64_t units = divide_up(hidden, blocks);
    const std::int64_t split = 8 * units <= most_threads ? 8 : 4;
    const Team team = placed({true, false, gates, blocks, round_up(units, 32 / split), split}, hidden, properties);
    const bool fits = team.threads() <= most_threads && 2 * team.matrix_bytes(split) <= properties.shared_bytes;
    if (fits && 2 * team.streamed_chunks() <= team.chunks) teams.push_back(team);
    if (precision != Precision::fp16 || properties.tier == Tier::plain || split != 8) continue;
    const Team halved = placed({true, true, gates, blocks, team.units, split}, hidden, properties);
    if (halved.streamed_chunks() == 0) teams.push_back(halved);
  }
  constexpr std::int64_t units = 8;
  teams.push_back(placed({false, false, gates, divide_up(hidden, units), units, 32}, hidden, properties));
  return teams;
}

/// For one round of one row.
double microseconds_of(const Team& team, const Properties& properties) {
  constexpr double cycles_per_microsecond = 1600;
  // What a multiprocessor takes in a cycle from its registers through the multipliers, from shared memory and from L2.
  constexpr std::int64_t register_bytes = 384;
  constexpr std::int64_t shared_bytes = 128;
  constexpr std::int64_t global_bytes = 32;
  constexpr std::int64_t cell_cycles = 400;
  constexpr std::int64_t cluster_barrier_cycles = 500;
  constexpr std::int64_t launch_cycles = 5000;
  const std::int64_t bytes = team.chunk_bytes();
  const std::int64_t cycles =
      team.persistent
          ? team.register_chunks * bytes / register_bytes + team.shared_chunks * bytes / shared_bytes +
                team.streamed_chunks() * bytes / global_bytes + (team.blocks > 1 ? cluster_barrier_cycles : 0)
          : divide_up(team.blocks, properties.multiprocessors) * team.chunks * bytes / global_bytes + launch_cycles;
  return static_cast<double>(cycles + cell_cycles) / cycles_per_microsecond;
}

/// With as many inputs as any cell has, so that the kernel calls them all alike.
std::string cell_source(std::string_view name, Program program) {
  for (Instruction& instruction : program.instructions) {
    for (int& operand : instruction.operands)
      operand += operand >= program.inputs ? Program::most_inputs - program.inputs : 0;
  }
  program.inputs = Program::most_inputs;
  return program_source(name, program, std::vector(Program::most_inputs, DType::f32));
}

Source source_of(const Step& step, const Team& team) {
  const Recurrence& op = *step.op.as<Recurrence>();
  Source source{"recurrence.cuh"};
  std::string& text = source.prelude;
  for (const std::int64_t way : {0, 1}) {
    const CellPrograms programs = cell_programs(op, way % op.directions(), step.has_input(Recurrence::peepholes));
    text += cell_source(join("inner_", way), programs.inner) + cell_source(join("hidden_", way), programs.hidden);
  }
  const auto type = [&](std::string_view name, const Operand& operand) {
    text += join("  typedef ", storage_type(operand.layout.dtype), " ", name, ";\n");
  };
  const auto number = [&](std::string_view name, std::int64_t value) {
    text += join("  static constexpr int ", name, " = ", value, ";\n");
  };
  const auto flag = [&](std::string_view name, bool value) {
    text += join("  static constexpr bool ", name, " = ", value ? "true" : "false", ";\n");
  };
  text += "struct Config {\n";
  type("Projected", step.inputs[Recurrence::projected]);
  type("History", step.outputs[0]);
  type("LastHidden", step.outputs[1]);
  type("LastCell", step.outputs.back());
  number("hidden", step.outputs[0].shape()[3]);
  number("gates", team.gates);
  number("blocks", team.blocks);
  number("units", team.units);
  number("split", team.split);
  number("chunks", team.chunks);
  number("register_chunks", team.register_chunks);
  number("shared_chunks", team.shared_chunks);
  flag("persistent", team.persistent);
  flag("resets_first", op.resets_first());
  flag("has_peepholes", step.has_input(Recurrence::peepholes));
  flag("has_continuation", step.has_input(Recurrence::continuation));
  flag("has_constant_weights", static_cast<bool>(step.inputs[Recurrence::weights].constant));
  text += "};\n";
  source.define("WEIGHTS", team.has_halves ? "HalfWeights" : "FloatWeights");
  return source.define("CLUSTER",
                       team.persistent && team.blocks > 1 ? join("__cluster_dims__(", team.blocks, ", 1, 1)") : "");
}

std::vector<Launch> launches_of(const Launch& launch, Params params, bool persistent, const Addresses& at) {
  std::ranges::copy(at.inputs, params.inputs.begin());
  std::ranges::copy(at.outputs, params.outputs.begin());
  params.scratch = at.scratch;
  if (persistent) return {Launch(launch).add(params)};
  std::vector<Launch> launches;
  for (const std::int32_t rounds = params.last_round; params.first_round < rounds; ++params.first_round) {
    params.last_round = params.first_round + 1;
    launches.push_back(Launch(launch).add(params));
  }
  return launches;
}

Candidate candidate_of(const Step& step, const Team& team, const Toolkit& toolkit) {
  const Recurrence& op = *step.op.as<Recurrence>();
  const Shape& shape = step.outputs[0].shape();
  // Persistent teams take more than one row each only when there are too few multiprocessors. Clusters leave some idle.
  const std::int64_t room =
      std::max<std::int64_t>(toolkit.properties().multiprocessors * 7 / 8 / team.blocks / shape[2], 1);
  const std::int64_t team_rows = std::min(divide_up(shape[1], team.persistent ? room : 1), team.split);
  const std::int64_t teams = divide_up(shape[1], team_rows);
  const Strides& strides = step.inputs[Recurrence::projected].layout.strides;
  const Params params{.projected_strides = {strides[0], strides[1], strides[2]},
                      .steps = static_cast<std::int32_t>(shape[0]),
                      .rows = static_cast<std::int32_t>(shape[1]),
                      .team_rows = static_cast<std::int32_t>(team_rows),
                      .last_round = static_cast<std::int32_t>(shape[0] * (op.resets_first() ? 2 : 1)),
                      .reverses = op.runs_backwards(0) ? 1 : 0};
  const std::int64_t matrix = team.matrix_bytes(team_rows);
  const Launch launch{.grid = {static_cast<unsigned>(teams * team.blocks), static_cast<unsigned>(shape[2]), 1},
                      .block = {static_cast<unsigned>(team.threads()), 1, 1},
                      .shared_bytes = static_cast<unsigned>(
                          team.persistent ? team.shared_chunks * team.chunk_bytes() + 2 * matrix : 0)};
  const std::int64_t scratch_bytes = team.persistent ? 0 : teams * shape[2] * 4 * matrix;
  auto make = [=, &toolkit, source = source_of(step, team)] {
    Launch made = launch;
    made.module = toolkit.device->module(source);
    const auto bind = [=](const Addresses& at) { return launches_of(made, params, team.persistent, at); };
    return make_kernel({{made.module}, bind, scratch_bytes});
  };
  return {.name = team.persistent ? join(team.has_halves ? "mma-" : "persistent-", team.blocks) : "stepwise",
          .cost = params.last_round * microseconds_of(team, toolkit.properties()),
          .make = std::move(make)};
}

std::vector<Candidate> candidates(const Step& step, const Toolkit& toolkit) {
  std::vector<Candidate> all;
  for (const Team& team :
       teams_for(step.op.as<Recurrence>()->gates(), step.outputs[0].shape()[3], step.precision, toolkit.properties())) {
    all.push_back(candidate_of(step, team, toolkit));
  }
  return all;
}

std::optional<Needs> needs(const Step& step, const Properties& /*properties*/) {
  if (!step.op.is<Recurrence>() || !is_single(step.inputs[0].layout.dtype) || !is_countable(step)) return std::nullopt;
  Needs stated{.inputs = std::vector(step.inputs.size(), Need{.form = Form::dense, .dtype = DType::f32}),
               .outputs = std::vector(step.outputs.size(), Need{.form = Form::dense})};
  stated.inputs[Recurrence::projected] = {.form = Form::lines};
  if (step.outputs[0].shape()[3] % 4 == 0) stated.inputs[Recurrence::weights].alignment = 4;
  if (step.has_input(Recurrence::lengths)) stated.inputs[Recurrence::lengths].dtype = DType::i32;
  return stated;
}

const bool registered = register_family({.needs = needs, .candidates = candidates, .name = "recurrence"});

}  // namespace
}  // namespace ferrule::cuda
