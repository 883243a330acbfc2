#include <exception>

#include "arguments.hpp"
#include "files.hpp"
#include "terminal.hpp"

namespace {

constexpr int failure = 1;
constexpr int wrong_command_line = 2;

}  // namespace

int main(int count, char** words) {
  using namespace ferrule;
  cli::hold_standard_streams();
  cli::handle_signals();
  int status = wrong_command_line;
  try {
    const cli::Arguments arguments = cli::parse_arguments(count, words);
    status = failure;
    for (const std::string& path :
         {arguments.model, arguments.weights, arguments.labels, arguments.mean_file, arguments.config})
      cli::file_guard().reads(path);
    for (const std::string& path : arguments.plugins) cli::file_guard().reads(path);
    if (arguments.command != nullptr) arguments.command(arguments);
    return 0;
  } catch (const cli::OutputClosed&) {
    return failure;
  } catch (const cli::Mismatch&) {
    return failure;
  } catch (const std::exception&) {
    cli::report(ferrule::current_error());
  }
  return status;
}
