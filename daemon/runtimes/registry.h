// The allocators and collectors that have been found so far. Records in the ring name an allocator by a
// number, which is given out here as files are examined, and read back here as records are counted.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/size_rule.h"

namespace allocprof::runtimes {

// Any thread may call.
class Registry {
 public:
  using Collectors = std::shared_ptr<const std::vector<Collector>>;

  // For this value of the `allocator` label. Builds that round sizes differently get a number each.
  uint8_t number_of(const std::string& name, SizeRule real_size = nullptr);
  std::vector<std::string> names() const;  // By number.
  // Null if the allocator's blocks are as large as was asked.
  SizeRule size_rule(uint8_t number) const { return size_rules_[number]; }

  // They are kept for as long as the caller holds them.
  void set_collectors(uint32_t module, const Collectors& collectors);
  Collectors collectors_in(uint32_t module) const;  // May be null.
  bool has_collectors() const { return has_collectors_; }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> names_{""};
  std::array<std::atomic<SizeRule>, 256> size_rules_{};
  absl::flat_hash_map<uint32_t, Collectors::weak_type> collectors_;
  std::atomic<bool> has_collectors_ = false;
};

}  // namespace allocprof::runtimes
