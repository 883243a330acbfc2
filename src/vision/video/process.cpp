#include "vision/video/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "vision/input/settings.hpp"

namespace ferrule::vision {
namespace {

constexpr int patience_ms = 50;

bool is_ready(int descriptor, short event, int wait_ms) {
  pollfd request{descriptor, event, 0};
  return poll(&request, 1, wait_ms) > 0;
}

/// Gives 0, or an errno.
int spawn(std::vector<std::string>& command, int data, int data_target, int errors, int side, pid_t& id) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, data, data_target);
  posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, side, Process::side_descriptor);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int cause = posix_spawnp(&id, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return cause;
}

/// 0 at the end, or once `stop` says so.
std::size_t read_some(int descriptor, char* target, std::size_t size, const StopCheck& stop) {
  while (!stop()) {
    if (!is_ready(descriptor, POLLIN, patience_ms)) continue;
    const ssize_t got = ::read(descriptor, target, size);
    if (got >= 0) return static_cast<std::size_t>(got);
    if (errno != EINTR && errno != EAGAIN) break;
  }
  return 0;
}

}  // namespace

std::size_t read_fully(int descriptor, void* target, std::size_t size, const StopCheck& stop) {
  std::size_t done = 0;
  for (std::size_t got = 1; done < size && got > 0; done += got)
    got = read_some(descriptor, static_cast<char*>(target) + done, size - done, stop);
  return done;
}

Process::Process(std::vector<std::string> command, Pipe direction) : direction_(direction) {
  std::array<int, 2> data{-1, -1};
  std::array<int, 2> errors{-1, -1};
  std::array<int, 2> side{-1, -1};
  int cause = 0;
  for (int* ends : {data.data(), errors.data(), side.data()}) {
    if (pipe2(ends, O_CLOEXEC) != 0) cause = errno;
  }
  const int theirs = direction == Pipe::from_it ? STDOUT_FILENO : STDIN_FILENO;
  if (cause == 0) cause = spawn(command, data[theirs], theirs, errors[1], side[1], id_);
  data_ = data[1 - theirs];
  errors_ = errors[0];
  side_ = side[0];
  for (const int end : {data[theirs], errors[1], side[1]}) close(end);
  if (cause != 0) {
    for (const int end : {data_, errors_, side_}) close(end);
    fail(cause == ENOENT ? ErrorCode::file_not_found : ErrorCode::file_access,
         join("cannot start ", command[0], ": ", std::generic_category().message(cause)),
         "video needs FFmpeg on the PATH: sudo apt-get install ffmpeg");
  }
  fcntl(data_, F_SETFL, O_NONBLOCK);
  // A frame crosses a larger pipe in fewer turns. The usual size works too.
  fcntl(data_, F_SETPIPE_SZ, 1 << 20);
}

Process::~Process() {
  if (id_ > 0 && direction_ == Pipe::from_it) kill(id_, SIGKILL);
  finish();
  close(errors_);
  close(side_);
}

void Process::hear(std::string_view line) {
  constexpr std::size_t most_faults = 3;
  // FFmpeg starts a line with the parts that speak and, if it is asked to, with the level.
  for (std::size_t end = 0; line.starts_with('[') && (end = line.find("] ")) != std::string_view::npos;) {
    const std::string_view tag = line.substr(1, end - 1);
    line.remove_prefix(end + 2);
    const bool is_error = tag == "error" || tag == "fatal" || tag == "panic";
    if (!is_error && tag != "info" && tag != "warning") continue;
    // A decoder that hides damage says so only in passing.
    is_in_fault_ = is_error || (tag == "info" && line.starts_with("concealing "));
    break;
  }
  line = split(line, '\n')[0];
  if (is_in_fault_ && !line.empty() && faults_.size() < most_faults) faults_.emplace_back(line);
}

bool Process::gather_errors() {
  constexpr std::size_t longest_line = 1000;
  std::array<char, 4096> text{};
  const ssize_t got = ::read(errors_, text.data(), text.size());
  if (got < 0) return errno == EINTR;
  for (const char letter : got == 0 ? "\n" : std::string_view(text.data(), static_cast<std::size_t>(got))) {
    if (letter == '\n') hear(std::exchange(said_, {}));
    if (letter != '\n' && said_.size() < longest_line) said_ += letter;
  }
  return got > 0;
}

void Process::forgive() {
  while (is_ready(errors_, POLLIN, 0) && gather_errors()) {
  }
  faults_.clear();
}

std::size_t Process::read(void* target, std::size_t size, const StopCheck& stop) {
  return read_fully(data_, target, size, draining(stop));
}

std::optional<std::string> Process::read_line(const StopCheck& stop) {
  while (lines_.find('\n') == std::string::npos) {
    std::array<char, 4096> text{};
    const std::size_t got = read_some(side_, text.data(), text.size(), draining(stop));
    if (got == 0) return std::nullopt;
    lines_.append(text.data(), got);
  }
  std::string line = lines_.substr(0, lines_.find('\n'));
  lines_.erase(0, line.size() + 1);
  return line;
}

StopCheck Process::draining(const StopCheck& stop) {
  return [this, &stop] {
    if (is_ready(errors_, POLLIN, 0)) gather_errors();
    return stop();
  };
}

bool Process::write(const void* source, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    if (is_ready(errors_, POLLIN, 0)) gather_errors();
    if (!is_ready(data_, POLLOUT, patience_ms)) continue;
    const ssize_t put = ::write(data_, static_cast<const char*>(source) + done, size - done);
    if (put < 0 && errno != EINTR && errno != EAGAIN) return false;
    if (put > 0) done += static_cast<std::size_t>(put);
  }
  return true;
}

bool Process::finish() {
  if (id_ >= 0) {
    close(std::exchange(data_, -1));
    while (gather_errors()) {
    }
    while (waitpid(id_, &status_, 0) < 0 && errno == EINTR) {
    }
    id_ = -1;
  }
  return WIFEXITED(status_) && WEXITSTATUS(status_) == 0;
}

std::string Process::complaint() const {
  std::string text;
  for (const std::string& line : faults_) text += join(text.empty() ? "" : "; ", line);
  return text.empty() && WIFSIGNALED(status_) ? join("it was ended by signal ", WTERMSIG(status_)) : text;
}

}  // namespace ferrule::vision
