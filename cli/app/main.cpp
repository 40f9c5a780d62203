#include "cli/app/command_line.h"

int main(int argc, char** argv) { return allocprof::cli::run_command_line(argc, argv, ALLOCPROF_VERSION); }
