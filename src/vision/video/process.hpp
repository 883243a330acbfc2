#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace ferrule::vision {

/// Asked now and then during a wait. True ends it.
using StopCheck = std::function<bool()>;

/// Reads until `size` bytes have come, the stream ends or `stop` says so, and gives the count.
std::size_t read_fully(int descriptor, void* target, std::size_t size, const StopCheck& stop);

/// Another program, with a pipe to it or from it. It has its own process group, so that Ctrl-C reaches only us.
/// The caller must ignore SIGPIPE.
class Process {
 public:
  enum class Pipe : std::uint8_t { from_it, to_it };

  /// The descriptor of a further pipe from the program, for `read_line`.
  static constexpr int side_descriptor = 3;

  Process(std::vector<std::string> command, Pipe direction);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// A program that we write to may finish; one that we read from is killed.
  ~Process();

  std::size_t read(void* target, std::size_t size, const StopCheck& stop);
  /// From the side pipe, without its end. Nothing if the pipe closes first, or `stop` says so.
  std::optional<std::string> read_line(const StopCheck& stop);
  /// False if the program has gone.
  bool write(const void* source, std::size_t size);
  /// Closes the pipe and waits. Gives whether it succeeded.
  bool finish();
  /// The first faults on its standard error, on one line; else the signal that ended it, if any.
  std::string complaint() const;
  /// Forgets what it has said so far.
  void forgive();

 private:
  /// Gives false at the end of its standard error.
  bool gather_errors();
  void hear(std::string_view line);
  /// `stop`, which also keeps its standard error from filling up.
  StopCheck draining(const StopCheck& stop);

  Pipe direction_;
  pid_t id_ = -1;
  int data_ = -1;
  int errors_ = -1;
  int side_ = -1;
  /// As waitpid gives it.
  int status_ = 0;
  std::vector<std::string> faults_;
  /// The start of a line of standard error.
  std::string said_;
  /// Whether the last line was a fault. One that has no level continues it.
  bool is_in_fault_ = true;
  /// What has been read of the side pipe, and not yet given.
  std::string lines_;
};

}  // namespace ferrule::vision
