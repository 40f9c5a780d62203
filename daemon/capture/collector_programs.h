// Loads the kernel programs of one garbage-collected runtime, when a target first needs them. They share the
// core's ring and its table of processes. An interpreter's frame walker is loaded with them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "bpf/collector/collector_events.h"
#include "daemon/capture/programs.h"

struct bpf_object;

namespace allocprof::capture {

class CollectorPrograms {
 public:
  static Result<std::shared_ptr<CollectorPrograms>> load(Programs& core, std::span<const std::byte> bytes);

  ProbePrograms probe_programs() const;
  int watchpoint_program() const;  // Negative if it has none.
  // Gives the kernel the layout of one build of the interpreter. Fills in only `walker_slot` and `layout`.
  Result<ap_interpreter> add_layout(const std::vector<std::byte>& layout);
  // Fails if the runtime's frames will be missing from the stacks of other allocators, and says why.
  const Result<>& walker_status() const { return walker_status_; }
  Result<> add_probe(uint64_t key, const ap_collector_probe& probe);
  void remove_probe(uint64_t key);
  // Drops the tracked blocks of images that have ended or were detached.
  void forget_ended_images(const Programs& core);

 private:
  using Object = std::unique_ptr<bpf_object, void (*)(bpf_object*)>;
  // Opens the runtime's object, to share each map for whose name `shared_map` gives a descriptor.
  static Result<Object> open(std::span<const std::byte> bytes,
                             const std::function<int(const char*)>& shared_map);
  explicit CollectorPrograms(Object object) : object_(std::move(object)) {}
  int map_fd(const char* name) const;

  Object object_;
  std::vector<Fd> tracepoint_links_;
  uint8_t walker_slot_ = 0;
  Result<> walker_status_;
  std::vector<std::vector<std::byte>> layouts_;  // By number.
};

}  // namespace allocprof::capture
