// What a process uses, from the kernel's accounts.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace allocprof::test {

double processor_milliseconds(pid_t pid);
double resident_mib(pid_t pid);
int64_t open_descriptors(pid_t pid);

}  // namespace allocprof::test
