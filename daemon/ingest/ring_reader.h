// Counts the ring's records: it updates the images and the ledgers, and queues facts for others to act on. It
// never touches a target, loads a program or waits.
//
// The order of events
//
// Every kernel program writes to one ring, and its order is the only order that the daemon knows. It is one
// in which the program could have seen things happen:
//
// - A free is written as the call begins, and an allocation as it returns. So an address is always free in
//   the ledger before it is handed out again, whichever threads are involved.
// - A realloc is both, and is written once, at its return. Another thread may have been given the old address
//   by then, so the record carries the time at which the call began, and frees only a block born before that.
// - A fork is written by the parent before the child first runs, so the child's heap is a copy of the ledger
//   at that record. An exec or an exit is written after the image's last call.
// - Pausing or resuming an allocator is a record too, written by the daemon's own command. What was missed
//   therefore has a place in the order, however far behind the reader is.
// - A hand-over from uprobes to the gate is a position. The target is stopped, the ring is read to its end,
//   and nothing more is read until the outcome is known. Uprobes count before that position, and the gate
//   after it.
//
// Mappings come by another way, as perf records on the same clock. They wait in the MappingQueue, and are
// applied just before the first record that is later than they are.
//
// A fact must be acted on in its place in this order: a library's probes and decoders, say, must be known
// before its first allocation is counted. So the reader refuses each record while a fact is queued, and the
// event loop offers the record again once it has taken them.
#pragma once

#include "daemon/ingest/collectors.h"
#include "daemon/ingest/mapping_queue.h"

namespace allocprof::ingest {

class RingReader {
 public:
  RingReader(Images& images, heap::Ledger& ledger, stacks::Stacks& stacks, runtimes::Registry& registry,
             std::string estimated_size_type);

  // False if the record must be offered again after take_facts().
  bool count(std::span<const std::byte> record);
  bool has_facts() const { return !facts_.empty(); }
  Facts take_facts() { return std::exchange(facts_, {}); }

  MappingQueue& mappings() { return mappings_; }
  Collectors& collectors() { return collectors_; }
  // Samples for which a gate's table had no room.
  uint64_t dropped_samples() const { return dropped_samples_; }
  // The time of the latest event that has been counted.
  uint64_t latest_time() const { return latest_time_; }

 private:
  const ImagePointer* image_of(const ap_header& header, bool may_be_older);
  void count_for(const ImagePointer& image, const ap_header& header, std::span<const std::byte> record);
  void on_allocation(Image& image, const ap_allocation& event, std::span<const std::byte> stack_bytes);
  runtimes::RealSize real_size_of(const Image& image, uint8_t allocator, const ap_block& block) const;
  void on_window(const Image& image, const ap_window& event);
  void on_gate_notice(const ImagePointer& image, const ap_gate_notice& event);
  void on_fork(const ImagePointer& parent, const ap_fork& event);
  void on_exec(const ImagePointer& former, const ap_exec& event);
  void on_exit(const ImagePointer& image, const ap_exit& event);

  Images& images_;
  heap::Ledger& ledger_;
  const runtimes::Registry& registry_;
  std::string estimated_size_type_;
  Facts facts_;
  MappingQueue mappings_;
  Collectors collectors_;
  bool has_asked_for_image_ = false;  // About the record that is to be offered again.
  uint64_t dropped_samples_ = 0;
  uint64_t latest_time_ = 0;
};

}  // namespace allocprof::ingest
