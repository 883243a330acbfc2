#include "programs/program.hpp"

int main(int count, char** words) { return run_program(ferrule::tensorrt::Dialect::trtexec, count, words); }
