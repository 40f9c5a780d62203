#include "daemon/inspect/memory/reader.h"

namespace allocprof::inspect {
namespace {

constexpr size_t kCachedPages = 1024;
constexpr size_t kPagesAhead = 16;  // At this many, the system call costs little beside the copy.

}  // namespace

Reader::Reader(MemorySource& source, const RangeSet& pages, const Snapshot* snapshot, OnFetch on_fetch)
    : source_(source),
      pages_(pages),
      snapshot_(snapshot),
      on_fetch_(std::move(on_fetch)),
      slots_(kCachedPages),
      cache_(new Page[kCachedPages]) {}

void Reader::select(uint64_t address) {
  const size_t slot = address / kPageSize % kCachedPages;
  if (slots_[slot].address != address) {
    slots_[slot] = {address, snapshot_ != nullptr ? snapshot_->find(address) : nullptr};
    if (slots_[slot].page == nullptr && pages_.contains(address)) fetch(address, slot);
  }
  last_address_ = address;
  last_page_ = slots_[slot].page;
}

void Reader::fetch(uint64_t address, size_t slot) {
  const auto read = [&](size_t pages) {
    return source_.read(address, std::as_writable_bytes(std::span(&cache_[slot], pages)));
  };
  const auto is_wanted = [&](uint64_t next) {
    return pages_.contains(next) && (snapshot_ == nullptr || !snapshot_->pages.contains(next));
  };
  const bool is_rising = slots_[(slot + kCachedPages - 1) % kCachedPages].address == address - kPageSize;
  size_t count = 1;
  while (is_rising && count < std::min(kPagesAhead, kCachedPages - slot) &&
         is_wanted(address + count * kPageSize))
    count++;
  bool was_read = read(count);
  if (!was_read && count > 1) {
    // The failed read may have written over the later slots.
    std::fill_n(&slots_[slot + 1], count - 1, Slot{});
    count = 1;
    was_read = read(count);
  }
  for (size_t at = 0; at < count; at++) {
    const Slot& filled =
        slots_[slot + at] = {address + at * kPageSize, was_read ? &cache_[slot + at] : nullptr};
    if (on_fetch_) on_fetch_(filled.address, filled.page);
  }
}

}  // namespace allocprof::inspect
