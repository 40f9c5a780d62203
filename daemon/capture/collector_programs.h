// One runtime's kernel programs, which share the core's maps.
#pragma once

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
  static Result<std::shared_ptr<CollectorPrograms>> load(const Programs& core,
                                                         std::span<const std::byte> bytes);

  ProbePrograms probe_programs() const;
  int watch_program() const;  // Negative if it has none.
  Result<> add_probe(uint64_t key, const ap_collector_probe& probe);
  void remove_probe(uint64_t key);
  // Drops the tracked blocks of images that have ended or were detached.
  void forget_ended_images(const Programs& core);

 private:
  using Object = std::unique_ptr<bpf_object, void (*)(bpf_object*)>;
  explicit CollectorPrograms(Object object) : object_(std::move(object)) {}
  int map_fd(const char* name) const;

  Object object_;
  std::vector<Fd> tracepoint_links_;
};

}  // namespace allocprof::capture
