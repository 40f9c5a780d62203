// Reads the ring's records. The kernel programs frame them, but a target chooses much of what they hold.
#pragma once

#include <array>
#include <span>

#include "bpf/core/events.h"
#include "daemon/heap/intervals.h"
#include "daemon/stacks/stacks.h"

namespace allocprof::ingest {

// Null if the record is too short to be one.
template <class Event>
const Event* record_as(std::span<const std::byte> record) {
  return record.size() >= sizeof(Event) ? reinterpret_cast<const Event*>(record.data()) : nullptr;
}

// Of having been sampled.
double chance_of(const ap_block& block);
heap::Sampling sampling_of(const ap_block& block);

// Refers to the bytes that it was made from.
class RecordedStack {
 public:
  RecordedStack(const ap_stack& stack, std::span<const std::byte> bytes);
  RecordedStack(const RecordedStack&) = delete;
  RecordedStack& operator=(const RecordedStack&) = delete;

  const stacks::CapturedStack* get() const { return &captured_; }

 private:
  std::array<stacks::DivertedReturn, AP_MAX_DIVERTED> diverted_;
  stacks::CapturedStack captured_;
};

}  // namespace allocprof::ingest
