// Applies the records of garbage collectors to the ledger. It also shows every allocation, whichever
// allocator made it, to the decoders of its process, which give it a type and their own frames.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/heap/ledger.h"
#include "daemon/heap/page_ledger.h"
#include "daemon/ingest/facts.h"
#include "daemon/ingest/late_types.h"
#include "daemon/process/remote_memory.h"
#include "daemon/runtimes/registry.h"

namespace allocprof::ingest {

using process::Image;

class Collectors {
 public:
  Collectors(runtimes::Registry& registry, stacks::Stacks& stacks, heap::Ledger& ledger,
             heap::PageLedger& pages, Facts& facts)
      : registry_(registry), stacks_(stacks), ledger_(ledger), pages_(pages), facts_(facts) {}

  // Takes a record of an ap_collector_event_kind.
  void handle(const ImagePointer& owner, const ap_header& header, std::span<const std::byte> record);
  // Fills in the stack and type of an allocation by any allocator. False if it is not to be counted.
  bool describe(Image& owner, const ap_header& header, const stacks::CapturedStack* captured,
                heap::Allocation& allocation);
  // For the mapping or fault that was described last, an address in its second frame; 0 if it has none.
  uint64_t last_caller() const { return last_caller_; }
  // A block's late type comes with its thread's next event. These serve a thread that has had none since
  // `time`, by reading the process's memory.
  bool awaits_types(const Image& owner, uint64_t time) const;
  void read_types(Image& owner, uint64_t time, process::RemoteMemory& memory);
  void on_fork(Image& parent, Image& child);
  void forget_ended_images(const process::RunningImages& still_running);

  // The second number under which a runtime counts blocks; 0 if it has none.
  uint8_t tagged_allocator(uint8_t runtime) const { return tagged_allocators_[runtime]; }
  uint32_t intern_type(const runtimes::BlockType& type);
  const std::vector<runtimes::BlockType>& types() const { return types_; }  // By heap::Site::type.

 private:
  // One collector in one process image.
  struct Runtime {
    uint32_t module = 0;
    uint8_t allocator = 0;
    std::vector<binary::AddressRange> backing_functions;  // In the process.
    std::unique_ptr<runtimes::Decoder> decoder;
    std::shared_ptr<runtimes::Sampler> sampler;  // May be null. A queued fact shares it.
  };
  struct ImageRuntimes {
    size_t allocators_seen = 0;
    std::vector<Runtime> runtimes;
    absl::flat_hash_map<uint32_t, std::vector<std::byte>> details;  // By thread; each awaits its stack.
    LateTypes::ByThread untyped;
  };

  ImageRuntimes& runtimes_of(Image& owner);
  Runtime* runtime_of(Image& owner, uint8_t allocator);
  bool describe(Image& owner, const ap_header& header, const stacks::CapturedStack* captured,
                std::span<const std::byte> detail_record, heap::Allocation& allocation);
  void on_detail(Image& owner, const ap_detail& detail, std::span<const std::byte> record);
  void on_message(const ImagePointer& owner, const ap_detail& detail, std::span<const std::byte> bytes);
  void on_block_updates(Image& owner, uint8_t allocator, std::span<const uint64_t> words);
  void on_pause(Image& owner, const ap_pause_time& pause);
  uint8_t allocator_of(uint8_t runtime, uint64_t address) const {
    return address >> AP_TAG_SHIFT != 0 ? tagged_allocators_[runtime] : runtime;
  }

  runtimes::Registry& registry_;
  stacks::Stacks& stacks_;
  heap::Ledger& ledger_;
  heap::PageLedger& pages_;
  Facts& facts_;
  LateTypes late_types_{ledger_};
  absl::flat_hash_map<uint32_t, ImageRuntimes> images_;
  std::array<uint8_t, 256> tagged_allocators_{};
  std::vector<runtimes::BlockType> types_ = std::vector<runtimes::BlockType>(1);
  absl::flat_hash_map<std::string, uint32_t> type_numbers_;
  uint32_t estimated_size_type_ = 0;
  uint64_t last_caller_ = 0;
  std::vector<stacks::FrameId> frames_;  // Kept for its buffer.
};

}  // namespace allocprof::ingest
