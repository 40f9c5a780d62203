// Applies the records of garbage collectors to the ledger, and gives each image's decoders their say on its
// allocations.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/observe/catalog.h"
#include "daemon/observe/targets.h"
#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/ocaml/watcher.h"

namespace allocprof {

class Collectors {
 public:
  Collectors(Catalog& catalog, stacks::Stacks& stacks, heap::Ledger& ledger)
      : catalog_(catalog), stacks_(stacks), ledger_(ledger) {}

  // Takes a record of an ap_collector_event_kind.
  void handle(Target& target, const ap_header& header, std::span<const std::byte> record);
  // Fills in the stack and type of an allocation by any allocator. False if it is not to be counted.
  bool describe(Target& target, const ap_header& header, const stacks::CapturedStack* captured,
                heap::Allocation& allocation);
  void on_fork(Target& parent, const Target& child);
  void forget_ended_images(Targets& targets);

  uint32_t intern_type(const std::string& name);
  const std::vector<std::string>& type_names() const { return type_names_; }  // By heap::Site::type.

 private:
  struct Runtime {
    uint32_t module = 0;
    uint8_t allocator = 0;
    std::vector<binary::AddressRange> carvers;  // In the process.
    std::unique_ptr<runtimes::Decoder> decoder;
    Watcher watcher;
  };
  struct ImageRuntimes {
    int allocators_seen = 0;
    std::vector<Runtime> runtimes;
    absl::flat_hash_map<uint32_t, std::vector<std::byte>> details;  // By thread; each awaits its stack.
  };

  ImageRuntimes& runtimes_of(const Target& target);
  Runtime* runtime_of(const Target& target, uint8_t allocator);
  bool describe(Target& target, const ap_header& header, const stacks::CapturedStack* captured,
                std::span<const std::byte> detail_record, heap::Allocation& allocation);
  void on_detail(Target& target, const ap_detail& detail, std::span<const std::byte> record);
  void on_message(Target& target, const ap_detail& detail, std::span<const std::byte> bytes);
  void on_fates(const Target& target, uint8_t allocator, std::span<const uint64_t> words);
  void on_pause(Target& target, const ap_pause_time& pause);
  uint8_t allocator_of(uint8_t runtime, uint64_t address) const {
    return address >> AP_TAG_SHIFT != 0 ? tagged_allocators_[runtime] : runtime;
  }

  Catalog& catalog_;
  stacks::Stacks& stacks_;
  heap::Ledger& ledger_;
  absl::flat_hash_map<uint32_t, ImageRuntimes> images_;
  std::array<uint8_t, 256> tagged_allocators_{};
  std::vector<std::string> type_names_{""};
  absl::flat_hash_map<std::string, uint32_t> type_numbers_;
  std::vector<stacks::FrameId> frames_;  // Kept for its buffer.
};

}  // namespace allocprof
