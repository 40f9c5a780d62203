// The addresses of the sampled blocks that are still live, by which the gate knows which frees to report. A
// hash table holds them, and a counting filter in front lets the stubs pass most frees with one load.
//
// Both are lock-free, so that a fork, a signal or a stop may come at any instruction. The allocator never
// hands out a live address twice, so no two threads work on the same address at once. All zero is empty.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gate/layout.h"

namespace allocprof::gate {

struct AddressFilter {
  uint8_t counters[1 << GATE_FILTER_BITS];
  int64_t size;  // Of the table.
};

struct AddressBucket {
  uint64_t overflows;  // How many addresses found this bucket full and lie in a later one.
  // Each has an address and a tag, inverted so that a search of memory for pointers does not find them.
  uint64_t cells[15];
};

// A view of a filter and an array of buckets, which are mapped separately.
class AddressTable {
 public:
  enum class Insertion : uint8_t { kAdded, kAlreadyThere, kFull };

  // Every address tries one of these first, so that a program with few blocks touches only eight pages.
  static constexpr uint64_t kFirstBuckets = 256;
  // 1 MiB, for 126,000 addresses. Pace keeps the table below nine tenths of that.
  static constexpr uint64_t kAdaptiveBuckets = kFirstBuckets + 8192;
  // 9 MiB, for a million addresses. Only past that does a fixed interval have to rise.
  static constexpr uint64_t kFixedBuckets = 9 * 8192;

  AddressTable(AddressFilter& filter, AddressBucket* buckets, uint64_t bucket_count)
      : filter_(filter), buckets_(buckets), bucket_count_(bucket_count) {}

  // `tag` has 12 bits, and comes back when the address is removed.
  Insertion insert(uint64_t address, uint16_t tag = 0) {
    const uint64_t contents = ~((address & ~kTagBits) | uint64_t{tag} << kTagShift);
    if (unsigned probe = 0; find(address, probe) != nullptr) return Insertion::kAlreadyThere;
    for (unsigned probe = 0; probe < kMostProbes; ++probe) {
      AddressBucket& candidate = bucket(address, probe);
      for (uint64_t& cell : candidate.cells) {
        if (load(cell) != 0 || !exchange(cell, uint64_t{0}, contents)) continue;
        __atomic_add_fetch(&filter_.size, 1, __ATOMIC_RELAXED);
        count_in_filter(address, 1);
        return Insertion::kAdded;
      }
      __atomic_add_fetch(&candidate.overflows, 1, __ATOMIC_RELAXED);
    }
    forget_overflows(address, kMostProbes);
    return Insertion::kFull;
  }

  bool remove(uint64_t address, uint16_t* tag = nullptr) {
    unsigned probe = 0;
    uint64_t* cell = find(address, probe);
    if (cell == nullptr) return false;
    if (tag != nullptr) *tag = (~load(*cell) & kTagBits) >> kTagShift;
    __atomic_store_n(cell, 0, __ATOMIC_RELAXED);
    forget_overflows(address, probe);
    __atomic_sub_fetch(&filter_.size, 1, __ATOMIC_RELAXED);
    count_in_filter(address, -1);
    return true;
  }

  // The test that the stubs make: never false for an address in the table.
  bool may_contain(uint64_t address) const { return load(counter_of(address)) != 0; }

  // Past this, a search for room takes many probes and may fail.
  bool is_crowded() const { return load(filter_.size) >= static_cast<int64_t>(bucket_count_ * 13); }
  // For an address that is left out of the table. From now on it passes the filter, as do its neighbours in
  // it.
  void spill(uint64_t address) { __atomic_store_n(&counter_of(address), kSaturated, __ATOMIC_RELAXED); }
  bool may_have_spilled(uint64_t address) const { return load(counter_of(address)) == kSaturated; }

 private:
  // No two live blocks differ only in these bits: the kernel gives out such addresses only on request.
  static constexpr unsigned kTagShift = 50;
  static constexpr uint64_t kTagBits = uint64_t{0xfff} << kTagShift;
  // At nine tenths full about half of the buckets have room, so this many probes all but never fail.
  static constexpr unsigned kMostProbes = 48;
  static constexpr uint8_t kSaturated = 255;

  template <class T>
  static T load(const T& value) {
    return __atomic_load_n(&value, __ATOMIC_RELAXED);
  }
  template <class T>
  static bool exchange(T& value, T expected, T desired) {
    return __atomic_compare_exchange_n(&value, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }

  // The index is not hashed, so that blocks that are near each other share a cache line of the filter.
  uint8_t& counter_of(uint64_t address) const {
    return filter_.counters[(address >> GATE_FILTER_SHIFT) & ((1 << GATE_FILTER_BITS) - 1)];
  }

  void count_in_filter(uint64_t address, int change) {
    uint8_t& counter = counter_of(address);
    for (;;) {
      const uint8_t count = load(counter);
      if (count == kSaturated || count + change < 0) return;
      if (exchange(counter, count, static_cast<uint8_t>(count + change))) return;
    }
  }

  AddressBucket& bucket(uint64_t address, unsigned probe) const {
    uint64_t hash = (address + (uint64_t{probe} << 56)) * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93 >> 32;
    return buckets_[probe == 0 ? hash * kFirstBuckets >> 32
                               : kFirstBuckets + (hash * (bucket_count_ - kFirstBuckets) >> 32)];
  }

  uint64_t* find(uint64_t address, unsigned& probe) const {
    // An empty cell would match an address of all ones.
    if (address == 0 || (address | kTagBits) == UINT64_MAX || !may_contain(address)) return nullptr;
    for (; probe < kMostProbes; ++probe) {
      AddressBucket& candidate = bucket(address, probe);
      for (uint64_t& cell : candidate.cells) {
        if (((~load(cell) ^ address) & ~kTagBits) == 0) return &cell;
      }
      if (load(candidate.overflows) == 0) break;
    }
    return nullptr;
  }

  void forget_overflows(uint64_t address, unsigned probes) {
    for (unsigned probe = 0; probe < probes; ++probe)
      __atomic_sub_fetch(&bucket(address, probe).overflows, 1, __ATOMIC_RELAXED);
  }

  AddressFilter& filter_;
  AddressBucket* buckets_;
  uint64_t bucket_count_;
};

}  // namespace allocprof::gate
