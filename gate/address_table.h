// The addresses of the sampled blocks that are still live. All zero is the empty table.
//
// Lock-free, so that a fork, a signal or a stop may come at any instruction. The allocator never hands out
// a live address twice, so no two threads work on the same address at once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gate/layout.h"

namespace allocprof::gate {

class AddressTable {
 public:
  enum class Insertion : uint8_t { kAdded, kAlreadyThere, kFull };

  Insertion insert(uint64_t address) {
    if (find(address) != nullptr) return Insertion::kAlreadyThere;
    for (unsigned level = 0; level < kLevels; ++level) {
      uint64_t* cells = bucket(level, address);
      for (uint64_t* cell = cells; cell < cells + kBucketCells; ++cell) {
        if (load(*cell) != 0 || !exchange(*cell, uint64_t{0}, address)) continue;
        __atomic_store_n(&level_used_[level], true, __ATOMIC_RELAXED);
        __atomic_add_fetch(&size_, 1, __ATOMIC_RELAXED);
        count_in_filter(address, 1);
        return Insertion::kAdded;
      }
    }
    return Insertion::kFull;
  }

  bool remove(uint64_t address) {
    uint64_t* cell = find(address);
    if (cell == nullptr) return false;
    __atomic_store_n(cell, 0, __ATOMIC_RELAXED);
    __atomic_sub_fetch(&size_, 1, __ATOMIC_RELAXED);
    count_in_filter(address, -1);
    return true;
  }

  // The test that the stubs make: never false for an address in the table.
  bool may_contain(uint64_t address) const { return load(filter_[filter_index(address)]) != 0; }
  int64_t size() const { return load(size_); }

 private:
  // Each level takes what overflows the one before, so a small table touches few pages. The last is
  // for the few buckets of the largest that fill early.
  static constexpr unsigned kLevels = 4;
  static constexpr unsigned kLevelBits[kLevels] = {8, 12, 16, 12};
  static constexpr size_t kBucketCells = 16;
  static constexpr size_t kBuckets = (1 << 8) + (1 << 12) + (1 << 16) + (1 << 12);
  static constexpr uint8_t kSaturated = 255;

  template <class T>
  static T load(const T& value) {
    return __atomic_load_n(&value, __ATOMIC_RELAXED);
  }
  template <class T>
  static bool exchange(T& value, T expected, T desired) {
    return __atomic_compare_exchange_n(&value, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }

  // Not hashed: blocks that are near each other share a cache line of the filter.
  static size_t filter_index(uint64_t address) {
    return (address >> GATE_FILTER_SHIFT) & ((1 << GATE_FILTER_BITS) - 1);
  }

  void count_in_filter(uint64_t address, int change) {
    uint8_t& counter = filter_[filter_index(address)];
    for (;;) {
      const uint8_t count = load(counter);
      if (count == kSaturated || count + change < 0) return;
      if (exchange(counter, count, static_cast<uint8_t>(count + change))) return;
    }
  }

  uint64_t* bucket(unsigned level, uint64_t address) {
    size_t first = 0;
    for (unsigned before = 0; before < level; ++before) first += 1 << kLevelBits[before];
    uint64_t hash = address * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
    return cells_[first + (hash >> (64 - kLevelBits[level]))];
  }

  uint64_t* find(uint64_t address) {
    if (address == 0 || !may_contain(address)) return nullptr;
    for (unsigned level = 0; level < kLevels; ++level) {
      if (!load(level_used_[level])) continue;
      uint64_t* cells = bucket(level, address);
      for (uint64_t* cell = cells; cell < cells + kBucketCells; ++cell) {
        if (load(*cell) == address) return cell;
      }
    }
    return nullptr;
  }

  uint8_t filter_[1 << GATE_FILTER_BITS];  // First: stubs.S finds it there.
  int64_t size_;
  bool level_used_[kLevels];
  alignas(128) uint64_t cells_[kBuckets][kBucketCells];
};

}  // namespace allocprof::gate
