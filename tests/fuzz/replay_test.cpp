#include <gtest/gtest.h>

#include <filesystem>

#include "base/file.hpp"
#include "targets.hpp"

namespace ferrule::testing {
namespace {

TEST(Fuzz, AnEngineWithAChangedWeightIsRepairedAndLoaded) {
  std::string engine = read_file("tests/engine/version1.engine");
  engine[engine.size() - 4] ^= 1;
  EXPECT_TRUE(exercise("engine", engine));
  EXPECT_FALSE(exercise("engine", engine.substr(0, engine.size() - 4)));
}

TEST(Fuzz, ARequestWithADamagedByteGivesTensorsOrARefusal) {
  const std::string request = read_file("tests/fuzz/request.json") + std::string(4, '\0');
  EXPECT_TRUE(exercise("request", request));
  for (std::size_t at = 0; at < request.size(); ++at) {
    for (const char letter : std::string_view(R"([]{}",:-.09 )"))
      EXPECT_NO_THROW(exercise("request", std::string(request).replace(at, 1, 1, letter))) << at << letter;
  }
}

/// Each file is named TARGET-fault.
TEST(Fuzz, InputsThatOnceFoundAFaultGiveAResultOrARefusal) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/regressions")) {
    const std::string name = entry.path().filename();
    EXPECT_NO_THROW(exercise(name.substr(0, name.find('-')), read_file(entry.path()))) << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace ferrule::testing
