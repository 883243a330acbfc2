#include "terminal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <set>
#include <system_error>

#include "base/fail.hpp"

namespace ferrule::cli {
namespace {

std::atomic<bool> status_is_shown = false;
std::atomic<bool> stop_is_gentle = false;
std::atomic<bool> stop_is_requested = false;

void write_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void on_interrupt(int signal) {
  // Only a person's second Ctrl-C is in a hurry: `timeout` and some supervisors send their signal twice.
  if (stop_is_gentle && (!stop_is_requested.exchange(true) || signal != SIGINT)) return;
  constexpr std::string_view message = "\nerror[cancelled]: interrupted\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

std::size_t columns_of(std::string_view text) {
  return std::ranges::count_if(printable(text), [](char letter) { return (letter & 0xc0) != 0x80; });
}

std::string formatted(const char* format, int precision, double value) {
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), format, precision, value);
  return text.data();
}

}  // namespace

void print(std::string_view text) {
  clear_status();
  const std::string line = printable(text, "\n");
  std::fwrite(line.data(), 1, line.size(), stdout);
  if (std::fputc('\n', stdout) != EOF && std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  if (errno == EPIPE) throw OutputClosed();
  fail(ErrorCode::file_access, join("cannot write the results: ", std::generic_category().message(errno)),
       "check where standard output goes, and that there is room");
}

void print_table(const std::vector<std::vector<std::string>>& rows, unsigned right_aligned) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], columns_of(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - columns_of(row[i]), ' ');
      line += join((right_aligned >> i & 1) != 0 ? padding + row[i] : row[i] + padding, "  ");
    }
    text += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + '\n';
  }
  if (!text.empty()) print(std::string_view(text).substr(0, text.size() - 1));
}

void log_line(Severity severity, std::string_view text) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> said;
  const std::scoped_lock lock(mutex);
  if (!said.emplace(text).second) return;
  clear_status();
  write_error(join(severity == Severity::note ? "note: " : "warning: ", printable(text, "\n"), "\n"));
}

void report(const Error& error) {
  clear_status();
  write_error(to_string(error) + '\n');
}

void show_status(std::string_view text) {
  static const bool is_terminal = isatty(STDERR_FILENO) == 1;
  if (!is_terminal) return;
  status_is_shown = true;
  write_error(join("\r", printable(text).substr(0, 78), "\x1b[K"));
}

void clear_status() {
  if (status_is_shown.exchange(false)) write_error("\r\x1b[K");
}

std::string fixed(double value, int decimals) { return formatted("%.*f", decimals, value); }
std::string rounded(double value, int digits) { return formatted("%.*g", digits, value); }

void hold_standard_streams() {
  // Each open takes the lowest free number. It is read-only, so a write to it still fails.
  int descriptor = 0;
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = open("/dev/null", O_RDONLY);
  close(descriptor);
}

void handle_signals() {
  // With these two ignored, the write fails and its error is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup asks that a hang-up stay ignored.
    if (std::signal(signal, on_interrupt) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
  }
}

GentleStop::GentleStop() { stop_is_gentle = true; }
GentleStop::~GentleStop() { stop_is_gentle = false; }
bool GentleStop::requested() { return stop_is_requested; }

}  // namespace ferrule::cli
