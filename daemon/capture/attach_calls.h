// The system calls that attach things, for which Debian 12's libbpf has no wrappers.
#pragma once

#include <fcntl.h>
#include <linux/perf_event.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::capture {

// Inherited events with this sample type stay with their task.
constexpr uint64_t kUnswappableSampleType = PERF_SAMPLE_READ | PERF_SAMPLE_TID;

// A path to an open file, whatever has become of its name.
std::string path_of_descriptor(int fd);

perf_event_attr dummy_event();
Result<Fd> open_perf_event(const perf_event_attr& attributes, int thread, int cpu);
// The link keeps the event open.
Result<Fd> link_perf_event(int program, const Fd& event, uint64_t cookie);

// One perf uprobe, for the address space of `thread` or with 0 for everyone.
Result<Fd> link_perf_uprobe(int program, const std::string& path, uint64_t offset, bool at_return,
                            uint64_t cookie, uint32_t thread, uint64_t semaphore = 0);
// A multi-link or session, for one process or with 0 for everyone.
Result<Fd> link_uprobes(int program, uint32_t attach_type, const std::string& path,
                        const std::vector<uint64_t>& offsets, uint64_t cookie, uint32_t pid,
                        const std::vector<uint64_t>& semaphores = {});

}  // namespace allocprof::capture
