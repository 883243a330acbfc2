// What trtexec and giexec share.
#pragma once

#include "core/session.hpp"
#include "programs/flags.hpp"

namespace ferrule::tensorrt {

enum class Dialect : std::uint8_t { giexec, trtexec };

/// The whole program. Gives the exit status.
int run_program(Dialect dialect, int count, char** words);

/// Builds or loads the engine, and saves it.
std::shared_ptr<Plan> obtain_plan(const Flags& flags, Dialect dialect, const Log& log);

/// An engine with its buffers filled.
class Trial {
 public:
  /// Milliseconds.
  struct Times {
    double enqueue = 0;
    double to_device = 0;
    double compute = 0;
    double to_host = 0;
    double host = 0;
  };

  Trial(const std::shared_ptr<Plan>& plan, const Flags& flags, const Log& log);

  /// For the device's own clock it runs twice.
  Times run(bool uses_device_clock = true);
  Session& session() { return session_; }
  /// A host copy of a binding after the last run.
  Tensor fetch(int index) const;
  std::int64_t batch() const { return batch_; }

 private:
  void add_input(int index, const Flags& flags, const Log& log);
  void allocate(int index, const Tensor& host);
  void copy(bool inputs);

  Session session_;
  Engine engine_;
  std::int64_t batch_;
  bool copies_;
  /// By binding.
  std::vector<Tensor> host_;
  std::vector<Tensor> device_;
};

/// A file with no header that must be exactly of this type's size.
Tensor read_raw(const std::string& path, const TensorType& type);
/// In a flag's name for a tensor, one `*` stands for any text.
bool is_named(std::string_view name, std::string_view pattern);
std::string digits(double number, int precision = 6);
/// Such as `3x224x224`.
std::string with_crosses(const Shape& shape);
/// One line of standard output, made safe for a terminal. Throws if it cannot be written.
void print(std::string_view line);
/// One line of trtexec's log.
void say(std::string_view line, char level = 'I');

/// The dumps, exports and comparison that the flags ask for.
void report_details(Trial& trial, const Flags& flags);
/// `milliseconds` is how long all the runs took together.
void report_times(const std::vector<Trial::Times>& runs, double milliseconds, const Flags& flags);
/// What the flags ask to be told of the engine itself.
void report_engine(const std::shared_ptr<Plan>& plan, const Flags& flags);

}  // namespace ferrule::tensorrt
