// Reads the BPF ring buffer up to a chosen position, which libbpf's reader cannot do.
#pragma once

#include <linux/bpf.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "base/mapped_memory.h"
#include "base/result.h"

namespace allocprof::capture {

class Ring {
 public:
  static Result<Ring> open(int map_fd, size_t bytes);

  // Every record that exists now lies before this position.
  uint64_t end() const { return position(producer_).load(std::memory_order_acquire); }
  uint64_t start() const { return position(consumer_).load(std::memory_order_relaxed); }

  // Stops early, and returns false, at a record that is still being written, or that `handle` refuses by
  // returning false. That record is offered again by the next call.
  template <class Handle>
  bool consume(uint64_t until, const Handle& handle) {
    uint64_t at = start(), published = at;
    while (at < until) {
      std::byte* record = producer_.data() + kPage + (at & mask_);
      const uint32_t word =
          std::atomic_ref(*reinterpret_cast<uint32_t*>(record)).load(std::memory_order_acquire);
      if ((word & BPF_RINGBUF_BUSY_BIT) != 0) break;
      const uint32_t size = word & ~uint32_t{BPF_RINGBUF_DISCARD_BIT};
      if (size == word && !handle(std::span<const std::byte>(record + BPF_RINGBUF_HDR_SZ, size))) break;
      at += (size + BPF_RINGBUF_HDR_SZ + 7) & ~7U;
      // Producers read this cache line for every record, so it is written seldom.
      if (at - published >= kPublishBytes)
        position(consumer_).store(published = at, std::memory_order_release);
    }
    position(consumer_).store(at, std::memory_order_release);
    return at >= until;
  }

 private:
  static constexpr size_t kPage = 4096;
  static constexpr size_t kPublishBytes = 32768;
  static std::atomic_ref<uint64_t> position(const MappedMemory& page) {
    return std::atomic_ref(page.as<uint64_t>());
  }

  MappedMemory consumer_;
  MappedMemory producer_;  // Its page, then the data twice over, so that no record wraps.
  uint64_t mask_ = 0;
};

}  // namespace allocprof::capture
