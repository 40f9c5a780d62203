#include "daemon/stacks/stacks.h"

int main() { return allocprof::stacks::run_symbol_worker(); }
