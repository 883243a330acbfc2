# Stops with one line that installs `package`, and whatever else the build will find missing after it.
function(ferrule_missing what package)
  set(jobs build)
  if(SKBUILD)
    list(APPEND jobs python)
  endif()
  execute_process(COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/install-packages.sh --list ${jobs}
    OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  separate_arguments(packages)
  list(PREPEND packages ${package})
  list(REMOVE_DUPLICATES packages)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "${what} is missing. On Debian or Ubuntu, run:\n  sudo apt-get install ${packages}\n")
endfunction()

# This precedes project(), whose own complaint would name no package.
find_program(FERRULE_ANY_COMPILER NAMES c++ g++ clang++)
if(NOT FERRULE_ANY_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CXX} AND NOT EXISTS "${CMAKE_CXX_COMPILER}")
  ferrule_missing("A C++ compiler" g++)
endif()
