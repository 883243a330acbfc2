// Every device must draw the numbers that the reference does.
#include "ops/random.hpp"

#include "backends/cases/cases.hpp"

namespace ferrule::testing {

void add_random_cases(Cases& cases) {
  const auto state = [](Sample& s) { return s.input(integer_tensor({-0x123456789ABCDEF, 0x0FEDCBA987654321})); };
  cases.push_back(
      {"random_uniform", [=](Sample& s) { return s.add(Random{.stream = -5}, {s.list({3, 1001}), state(s)}); }});
  cases.push_back({"random_normal_in_loops", [=](Sample& s) {
                     const Random op{Random::Distribution::normal, 7, true};
                     return s.add(op, {s.list({7, 11, 131}), state(s), s.list({2, 9})});
                   }});
}

}  // namespace ferrule::testing
