#include "ops/random.hpp"

#include "support/checks.hpp"

namespace ferrule {
namespace {

using Words = std::array<std::uint32_t, 4>;

/// The known answers that the generator's authors publish.
TEST(Philox, GivesThePublishedValues) {
  EXPECT_EQ(philox({}, 0), (Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(philox({0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}, 0x299F31D0A4093822),
            (Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
}

}  // namespace
}  // namespace ferrule
