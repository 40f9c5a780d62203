// Turns a snapshot of the recorder into a profile with names. The event thread takes the snapshot, which is
// cheap; the adding up and the naming happen here, on the query's own thread, so that a query does not hold
// up the ring.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <mutex>

#include "daemon/heap/ledger.h"
#include "daemon/runtimes/block_type.h"
#include "daemon/stacks/stacks.h"
#include "profile/model/profile.h"

namespace allocprof {

struct RecorderSnapshot {
  heap::Snapshot ledger;
  StackTree stacks{StackNode{}};
  std::vector<wire::Image> images;         // Sorted by id.
  std::vector<std::string> allocators;     // By number.
  std::vector<runtimes::BlockType> types;  // By number; the first is none.
  wire::Health health;
  int64_t start_unix_nanos = 0;
  int64_t time_unix_nanos = 0;
  std::shared_ptr<const profile::PageProfiles> pages;
  bool is_partial = false;  // It has only the images that one query needs.

  profile::Amount exported(heap::SiteId site, const heap::Amount& amount) const;
};

class ProfileBuilder {
 public:
  // Any thread may call.
  profile::Profile build(RecorderSnapshot snapshot, const stacks::Names& names);

 private:
  std::shared_ptr<const profile::Symbols> symbols_for(const stacks::Names& names);
  profile::Location locate(const stacks::NamedFrame& frame, size_t number, profile::Symbols& symbols);

  std::mutex mutex_;
  // The frames behind `symbols_`, which is rebuilt only where they change.
  std::vector<std::shared_ptr<const stacks::NamedFrame>> frames_;
  std::shared_ptr<profile::Symbols> symbols_ = std::make_shared<profile::Symbols>();
  absl::flat_hash_map<uint32_t, uint32_t> mapping_of_module_;
  absl::flat_hash_map<std::string, uint32_t> function_of_key_;
};

}  // namespace allocprof
