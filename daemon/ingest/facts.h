// What the ring's reader has learnt and must not act on. It queues these, and stops until the event loop has
// given them to those who place probes and choose processes.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "bpf/core/events.h"
#include "daemon/process/image.h"
#include "daemon/runtimes/sampler.h"

namespace allocprof::ingest {

using process::ImagePointer;

struct Forked {
  ImagePointer parent;
  ImagePointer child;  // Null if it is not followed.
  ap_fork event;
};

// The facts of its first mappings follow.
struct Executed {
  ImagePointer former;  // Null if the process was not tracked until now.
  ImagePointer image;   // Null if it is not followed.
  ap_header header;
  ap_usage former_usage;
  bool has_mappings = false;  // Otherwise they were not recorded, and must be read from /proc.
};

struct Exited {
  ImagePointer image;
  ap_usage usage;
  uint64_t time = 0;
};

struct MainThreadExited {
  ImagePointer image;
};

// The file was not mapped at that address before.
struct Mapped {
  ImagePointer image;
  process::Mapping mapping;
  uint64_t time = 0;
};

struct UsageReported {
  ImagePointer image;
  ap_report report;
};

struct GateNoticed {
  ImagePointer image;
  ap_gate_notice notice;
};

// A record names an image that the reader does not know, as happens after lost lineage or a detach.
struct UnknownImage {
  ap_header header;
};

// The process has exec'd, been renamed or changed cgroup, so a rule may match it now.
struct CandidateChanged {
  Pid pid = 0;
};

// `module` holds the runtime, in this and the next.
struct SamplerReported {
  ImagePointer image;
  uint32_t module = 0;
  std::shared_ptr<runtimes::Sampler> sampler;
  std::vector<std::byte> record;
};

struct ProbesRetired {
  ImagePointer image;
  uint32_t module = 0;
  uint64_t roles = 0;  // A bit for each.
};

using Fact = std::variant<Forked, Executed, Exited, MainThreadExited, Mapped, UsageReported, GateNoticed,
                          UnknownImage, CandidateChanged, SamplerReported, ProbesRetired>;
using Facts = std::vector<Fact>;

}  // namespace allocprof::ingest
