// Mappings and renames wait here until the ring has reached their time, so that each stack is unwound in the
// address space that it was taken in.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "daemon/ingest/facts.h"
#include "daemon/ingest/images.h"

namespace allocprof::ingest {

class MappingQueue {
 public:
  struct Change {
    enum class Kind : uint8_t { kMapping, kRename, kExec };
    Kind kind = Kind::kMapping;
    uint64_t time = 0;
    std::string name;
    process::Mapping mapping;
  };

  MappingQueue(const Images& images, Facts& facts) : images_(images), facts_(facts) {}

  void add(Pid pid, Change change);
  // Applies what happened to the image up to `time`.
  void advance(const ImagePointer& image, uint64_t time) {
    if (!waiting_.empty()) apply_waiting(image, time);
  }
  // For an image that began with an exec by `time`. False if its first mappings were not recorded.
  bool advance_past_exec(const ImagePointer& image, uint64_t time);
  // Drops what a former owner of the pid left behind.
  void discard_before(Pid pid, uint64_t time);
  // The ring has been read up to `time`.
  void advance_all(uint64_t time);
  bool has_any_since(uint64_t time) const { return latest_ >= time; }

 private:
  void apply_waiting(const ImagePointer& image, uint64_t time);

  const Images& images_;
  Facts& facts_;
  absl::flat_hash_map<Pid, std::deque<Change>> waiting_;
  uint64_t latest_ = 0;
};

}  // namespace allocprof::ingest
