// Results go to standard output, and everything else to standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "base/unicode.hpp"
#include "ferrule/error.hpp"
#include "ferrule/options.hpp"

namespace ferrule::cli {

/// Whoever read standard output has gone, as `head` does. That needs no message.
struct OutputClosed : std::exception {};

/// Adds a newline. Like all that follow, it escapes whatever could drive a terminal.
void print(std::string_view text);
/// Columns are padded to one width; those named by a bit of `right_aligned` are padded on the left.
void print_table(const std::vector<std::vector<std::string>>& rows, unsigned right_aligned = 0);
/// A Log. It prints no line twice.
void log_line(Severity severity, std::string_view text);
inline void note(std::string_view text) { log_line(Severity::note, text); }
void report(const Error& error);

/// On a terminal, shows a line that the next one replaces.
void show_status(std::string_view text);
void clear_status();

std::string fixed(double value, int decimals);
/// With no more significant digits than this.
std::string rounded(double value, int digits = 6);

/// Fills the place of a standard stream that is closed, so that no file takes it and receives what is printed.
void hold_standard_streams();
/// From here on, no signal that can be handled ends the program: it exits with a status.
void handle_signals();

/// While one lives, the first Ctrl-C only sets `requested`, so that a file can be finished.
class GentleStop {
 public:
  GentleStop();
  GentleStop(const GentleStop&) = delete;
  GentleStop& operator=(const GentleStop&) = delete;
  ~GentleStop();

  static bool requested();
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ferrule::cli
