// A save that does not finish leaves the old file, and a cache survives its users.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "backends/cuda/runtime/kernel_store.hpp"
#include "base/file.hpp"
#include "base/user_cache.hpp"
#include "devices.hpp"

namespace ferrule::testing {
namespace {

namespace fs = std::filesystem;

pid_t start(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

std::ptrdiff_t files_in(const std::string& folder) { return std::distance(fs::directory_iterator(folder), {}); }

class Save : public ::testing::Test {
 protected:
  void SetUp() override { write_file(path, "old"); }

  /// From here on, a write past the middle of the engine raises SIGXFSZ and fails.
  void limit_file_size(void (*handler)(int)) const {
    const rlimit limit{engine.save_bytes().size() / 2, RLIM_INFINITY};
    std::signal(SIGXFSZ, handler);
    setrlimit(RLIMIT_FSIZE, &limit);
  }

  const ScratchFolder folder;
  const std::string path = folder / "a.engine";
  const Engine engine = build_for_cpu(small_classifier(), {.threads = 1});
};

TEST_F(Save, ThatRunsOutOfSpaceKeepsTheOldFile) {
  const auto save = [&] {
    limit_file_size(SIG_IGN);
    return static_cast<bool>(fails_with(ErrorCode::file_access, {path, "free some space"}, [&] { engine.save(path); }));
  };
  EXPECT_EQ(status_of(start(save)), 0);
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(files_in(folder.path()), 1);
  EXPECT_TRUE(fails_with(ErrorCode::file_access, {"No space left"}, [&] { engine.save("/dev/full"); }));
}

TEST_F(Save, ThatIsKilledKeepsTheOldFileAndLeavesNoOther) {
  const auto save = [&] {
    limit_file_size([](int) { raise(SIGKILL); });
    engine.save(path);
    return false;
  };
  EXPECT_EQ(WTERMSIG(status_of(start(save))), SIGKILL);
  EXPECT_EQ(read_file(path), "old");
  const int unnamed = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (unnamed < 0) GTEST_SKIP() << "this file system has no unnamed files";
  close(unnamed);
  EXPECT_EQ(files_in(folder.path()), 1);
}

TEST_F(Save, KeepsThePermissionsOfTheFileThatItReplaces) {
  const fs::perms mine = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, mine);
  engine.save(path);
  EXPECT_EQ(fs::status(path).permissions(), mine);
  EXPECT_EQ(read_file(path), engine.save_bytes());
}

TEST_F(Save, TakesTheLongestNameThatAFileMayHave) {
  engine.save(folder / std::string(255, 'a'));
  EXPECT_EQ(files_in(folder.path()), 2);
  EXPECT_TRUE(fails_with(ErrorCode::file_access, {"too long"}, [&] { engine.save(folder / std::string(256, 'a')); }));
  EXPECT_EQ(files_in(folder.path()), 2);
}

TEST(UserCache, GivesWholeEntriesToProcessesThatWriteItAtOnce) {
  const ScratchFolder folder;
  std::vector<pid_t> children;
  for (const char letter : std::string("abcd")) {
    children.push_back(start([&] {
      setenv("FERRULE_CACHE", (folder / "new/cache").c_str(), 1);
      for (int round = 0; round < 100; ++round) {
        write_cached("entry", std::string(100000, letter));
        const std::string found = read_cached("entry").value_or("lost");
        if (found != std::string(100000, found[0])) return false;
      }
      return true;
    }));
  }
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(files_in(folder / "new/cache/kernels"), 1);
  EXPECT_EQ(fs::status(folder / "new/cache/kernels").permissions(), fs::perms::owner_all);
}

TEST(UserCache, TakesAnEmptyVariableAsUnset) {
  const auto find = [] {
    setenv("FERRULE_CACHE", "", 1);
    setenv("XDG_CACHE_HOME", "", 1);
    setenv("HOME", "/home/someone", 1);
    const bool is_at_home = cache_folder() == "/home/someone/.cache/ferrule/kernels";
    setenv("HOME", "", 1);
    return is_at_home && cache_folder().empty();
  };
  EXPECT_EQ(status_of(start(find)), 0);
}

TEST(UserCache, DropsTheKernelsUsedLongestAgoOnceItIsFull) {
  const ScratchFolder folder;
  const auto fill = [&] {
    setenv("FERRULE_CACHE", folder.path().c_str(), 1);
    for (const int age : {1, 2, 3}) {
      write_cached(join(age, ".kernel"), "");
      const std::string path = join(cache_folder(), "/", age, ".kernel");
      fs::resize_file(path, 200 << 20);
      fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(age));
    }
    cuda::trim_kernel_store();
    return true;
  };
  EXPECT_EQ(status_of(start(fill)), 0);
  EXPECT_EQ(files_in(folder / "kernels"), 2);
  EXPECT_FALSE(fs::exists(folder / "kernels/3.kernel"));
}

}  // namespace
}  // namespace ferrule::testing
