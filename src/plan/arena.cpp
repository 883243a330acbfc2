#include "plan/arena.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <ranges>

#include "base/arithmetic.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t alignment = 256;
/// Placing by size and tracking ancestors both take quadratic time, so larger plans get simpler rules.
constexpr std::size_t most_for_quadratic = 2000;
/// A kernel with tensors larger than this fills a device alone, so its branch gains nothing by keeping them apart.
constexpr std::int64_t largest_kept_apart = std::int64_t{24} << 20;

/// Which steps must have finished before which.
class Ancestry {
 public:
  explicit Ancestry(const std::vector<Step>& steps) : words_(steps.size() / 64 + 1), bits_(words_ * steps.size()) {}

  bool precedes(int earlier, int later) const {
    return (bits_[later * words_ + earlier / 64] >> earlier % 64 & 1U) != 0;
  }

  /// Takes in the steps' edges, and drops each that the others imply.
  void reduce(std::vector<Step>& steps) {
    std::ranges::fill(bits_, 0);
    for (int step = 0; step < std::ssize(steps); ++step) {
      std::vector<int> edges = std::move(steps[step].after);
      std::ranges::sort(edges, std::greater{});
      steps[step].after.clear();
      for (const int earlier : edges) {
        if (precedes(earlier, step)) continue;
        steps[step].after.push_back(earlier);
        for (std::size_t word = 0; word < words_; ++word) bits_[step * words_ + word] |= bits_[earlier * words_ + word];
        bits_[step * words_ + earlier / 64] |= std::uint64_t{1} << earlier % 64;
      }
    }
  }

 private:
  std::size_t words_;
  std::vector<std::uint64_t> bits_;
};

struct Life {
  int buffer = 0;
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
  /// In rising order. Writers are users too.
  std::vector<int> users;
  std::vector<int> writers;

  int first() const { return users.front(); }
  int last() const { return users.back(); }
};

std::vector<Life> find_lives(const Plan& plan) {
  std::vector<Life> lives(plan.buffers.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    const auto use = [&](int buffer, bool writes) {
      if (buffer == Operand::no_buffer || plan.buffers[buffer].kind != Buffer::Kind::arena) return;
      Life& life = lives[buffer];
      life.buffer = buffer;
      life.bytes = round_up(plan.buffers[buffer].bytes, alignment);
      if (life.users.empty() || life.last() != index) life.users.push_back(index);
      if (writes) life.writers.push_back(index);
    };
    for (const Operand& operand : step.inputs) use(operand.buffer, false);
    for (const Operand& operand : step.extras) use(operand.buffer, false);
    for (const Operand& operand : step.outputs) use(operand.buffer, true);
    use(step.scratch, true);
  }
  return lives;
}

/// For each buffer, the one whose place it takes.
using Hosts = std::vector<int>;

/// Makes every scratch buffer as large as the largest.
void level_scratch(Plan& plan) {
  auto buffers = plan.steps | std::views::transform(&Step::scratch) |
                 std::views::filter([](int buffer) { return buffer != Operand::no_buffer; });
  std::int64_t most = 0;
  for (const int buffer : buffers) most = std::max(most, plan.buffers[buffer].bytes);
  for (const int buffer : buffers) plan.buffers[buffer].bytes = most;
}

/// The first scratch buffer lives throughout, and takes in the others.
void share_scratch(const Plan& plan, std::vector<Life>& lives, Hosts& hosts) {
  int first = Operand::no_buffer;
  for (const Step& step : plan.steps) {
    if (step.scratch == Operand::no_buffer) continue;
    if (first == Operand::no_buffer) first = step.scratch;
    hosts[step.scratch] = first;
    lives[step.scratch].users.clear();
  }
  if (first != Operand::no_buffer) lives[first].users = {0, static_cast<int>(plan.steps.size()) - 1};
}

/// Lets a residual sum replace its addend, which saves memory and keeps the cache's contents useful.
void overwrite_extras(Plan& plan, std::vector<Life>& lives, Hosts& hosts,
                      std::vector<std::pair<int, int>>& overwrites) {
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    Step& step = plan.steps[index];
    const Operand& output = step.outputs[0];
    Life& result = lives[output.buffer];
    if (result.writers.size() != 1 || step.kernel->is_reference()) continue;
    for (const Operand& extra : step.extras) {
      if (extra.buffer == Operand::no_buffer || extra.layout != output.layout) continue;
      const int host = hosts[extra.buffer];
      Life& old = lives[host];
      const auto reads_host = [&](const Operand& other) {
        return other.buffer != Operand::no_buffer && hosts[other.buffer] == host;
      };
      if (old.users.empty() || old.last() != index || old.bytes != result.bytes) continue;
      if (std::ranges::any_of(step.inputs, reads_host) || std::ranges::count_if(step.extras, reads_host) > 1) continue;
      const auto recent = std::ranges::lower_bound(old.users, old.writers.back());
      step.after.insert(step.after.end(), old.writers.size() > 1 ? old.users.begin() : recent, old.users.end() - 1);
      old.users.insert(old.users.end(), result.users.begin() + 1, result.users.end());
      result = {};
      hosts[output.buffer] = host;
      overwrites.emplace_back(index, &extra - step.extras.data());
      break;
    }
  }
}

/// Whether everything that uses `earlier` is sure to have finished before `later` is written.
bool is_ordered(const Life& earlier, const Life& later, const Ancestry& ancestry) {
  return std::ranges::all_of(later.writers, [&](int writer) {
    return std::all_of(earlier.users.rbegin(), earlier.users.rend(),
                       [&](int user) { return ancestry.precedes(user, writer); });
  });
}

/// Largest first, each in the lowest gap among those it conflicts with.
void place_by_size(std::vector<Life>& lives, const Ancestry* ancestry) {
  std::ranges::stable_sort(lives, std::greater{}, &Life::bytes);
  std::vector<const Life*> placed;  // by offset
  for (Life& life : lives) {
    for (const Life* other : placed) {
      if (other->offset >= life.offset + life.bytes) break;
      if (other->offset + other->bytes <= life.offset) continue;
      const auto [earlier, later] = other->first() < life.first() ? std::pair<const Life*, const Life*>(other, &life)
                                                                  : std::pair<const Life*, const Life*>(&life, other);
      const bool apart =
          ancestry != nullptr && life.bytes <= largest_kept_apart && !is_ordered(*earlier, *later, *ancestry);
      if (earlier->last() >= later->first() || apart) life.offset = checked_sum(other->offset, other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, life.offset, {}, &Life::offset), &life);
  }
}

/// In order of birth, each reusing a dead buffer of the same size.
void place_by_time(std::vector<Life>& lives) {
  std::ranges::stable_sort(lives, {}, &Life::first);
  std::multimap<int, const Life*> living;
  std::multimap<std::int64_t, std::int64_t> free;
  std::int64_t end = 0;
  for (Life& life : lives) {
    for (; !living.empty() && living.begin()->first < life.first(); living.erase(living.begin())) {
      free.emplace(living.begin()->second->bytes, living.begin()->second->offset);
    }
    if (const auto found = free.lower_bound(life.bytes); found != free.end()) {
      life.bytes = found->first;
      life.offset = found->second;
      free.erase(found);
    } else {
      life.offset = end;
      end = checked_sum(end, life.bytes);
    }
    living.emplace(life.last(), &life);
  }
}

void order_reuse(const std::vector<Life>& lives, const Ancestry& ancestry, std::vector<Step>& steps) {
  for (const Life& earlier : lives) {
    for (const Life& later : lives) {
      const bool overlap = earlier.offset < later.offset + later.bytes && later.offset < earlier.offset + earlier.bytes;
      if (!overlap || earlier.last() >= later.first() || is_ordered(earlier, later, ancestry)) continue;
      for (const int writer : later.writers) {
        steps[writer].after.insert(steps[writer].after.end(), earlier.users.begin(), earlier.users.end());
      }
    }
  }
}

/// Whether two buffers may not share memory, given the order of the steps.
bool conflict(const Life& a, const Life& b, const Ancestry* ancestry) {
  const auto [earlier, later] = a.first() < b.first() ? std::pair(&a, &b) : std::pair(&b, &a);
  return earlier->last() >= later->first() || (ancestry != nullptr && !is_ordered(*earlier, *later, *ancestry));
}

bool address_alike(const Layout& a, const Layout& b) {
  bool alike = a.shape == b.shape && a.offset == b.offset;
  for (int axis = 0; alike && axis < a.shape.rank(); ++axis)
    alike = a.shape[axis] == 1 || a.strides[axis] == b.strides[axis];
  return alike;
}

}  // namespace

bool ArenaOrder::place(Plan& plan, const Backend::Traits& traits) const {
  plan.arena_bytes = 0;
  if (slots_.empty()) {
    place_buffers(plan, traits);
    return true;
  }
  for (const auto& [step, extra] : overwrites_) {
    if (!address_alike(plan.steps[step].extras[extra].layout, plan.steps[step].outputs[0].layout)) return false;
  }
  if (traits.shares_scratch) level_scratch(plan);
  Integers ends;
  ends.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    for (const int buffer : slot.buffers) bytes = std::max(bytes, plan.buffers[buffer].bytes);
    // With up to a quarter to spare, sizes that creep seldom move a buffer, and so a launch that uses it.
    if (traits.compiles)
      bytes = round_up(bytes, static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(bytes / 4 + 1)));
    for (std::size_t i = 0; i < slot.below.size() && bytes > 0; ++i) offset = std::max(offset, ends[slot.below[i]]);
    for (const int buffer : slot.buffers) plan.buffers[buffer].place = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, ends.emplace_back(checked_sum(offset, round_up(bytes, alignment))));
  }
  return true;
}

void place_buffers(Plan& plan, const Backend::Traits& traits, ArenaOrder* order) {
  if (traits.shares_scratch) level_scratch(plan);
  std::vector<Life> lives = find_lives(plan);
  std::vector<std::pair<int, int>> overwrites;
  Hosts hosts(lives.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  if (traits.overwrites_extras) overwrite_extras(plan, lives, hosts, overwrites);
  if (traits.shares_scratch) share_scratch(plan, lives, hosts);
  std::erase_if(lives, [](const Life& life) { return life.users.empty(); });

  const bool is_small = plan.steps.size() <= most_for_quadratic;
  std::optional<Ancestry> branches;
  if (is_small && traits.runs_branches_together) {
    Ancestry& ancestry = branches.emplace(plan.steps);
    ancestry.reduce(plan.steps);
    place_by_size(lives, &ancestry);
    order_reuse(lives, ancestry, plan.steps);
    ancestry.reduce(plan.steps);
  } else {
    is_small ? place_by_size(lives, nullptr) : place_by_time(lives);
    for (int i = 0; i < std::ssize(plan.steps); ++i) plan.steps[i].after.assign(i > 0 ? 1 : 0, i - 1);
  }

  for (const Life& life : lives) {
    plan.buffers[life.buffer].place = life.offset;
    plan.arena_bytes = std::max(plan.arena_bytes, checked_sum(life.offset, life.bytes));
  }
  for (std::size_t i = 0; i < hosts.size(); ++i) plan.buffers[i].place = plan.buffers[hosts[i]].place;
  if (order == nullptr || !is_small) return;

  // Scratch memory that only other sizes need goes on top, where it moves nothing else.
  std::ranges::stable_sort(lives, {}, [](const Life& life) { return std::pair(life.bytes == 0, life.offset); });
  order->overwrites_ = std::move(overwrites);
  for (const Life& life : lives) {
    ArenaOrder::Slot& slot = order->slots_.emplace_back(ArenaOrder::Slot{{life.buffer}});
    for (int buffer = 0; buffer < std::ssize(hosts); ++buffer) {
      if (hosts[buffer] == life.buffer && buffer != life.buffer) slot.buffers.push_back(buffer);
    }
    for (int lower = 0; &lives[lower] != &life; ++lower) {
      if (conflict(lives[lower], life, branches ? &*branches : nullptr)) slot.below.push_back(lower);
    }
  }
}

}  // namespace ferrule
