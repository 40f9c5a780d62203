#include "daemon/inspect/walkers/listing.h"

#include <fmt/core.h>

#include "base/units.h"
#include "daemon/inspect/walkers/walk.h"

namespace allocprof::inspect {
namespace {

uint64_t difference_of(const AllocatorTotals& totals) {
  const uint64_t listed = totals.bytes + totals.cached_bytes;
  return std::max(listed, totals.own_bytes) - std::min(listed, totals.own_bytes);
}

// Tells of each address, in rising order, whether it is in a list.
class RisingSearch {
 public:
  explicit RisingSearch(std::vector<uint64_t> addresses) : addresses_(std::move(addresses)) {
    std::ranges::sort(addresses_);
  }
  bool has(uint64_t address) {
    while (next_ < addresses_.size() && addresses_[next_] < address) next_++;
    return next_ < addresses_.size() && addresses_[next_] == address;
  }

 private:
  std::vector<uint64_t> addresses_;
  size_t next_ = 0;
};

}  // namespace

// The markers that close each of glibc's heaps, and its headers of mapped chunks, make a small difference.
bool AllocatorTotals::agrees() const { return difference_of(*this) <= own_bytes / 100 + kPageSize; }

// Forged tables could otherwise make us take many times the memory that their process has. Real blocks that
// were never written to take no pages, so some millions are always allowed.
Walk::Walk(MemorySource& process, const Layout& mappings, Reader& memory)
    : source(process),
      layout(mappings),
      reader(memory),
      most_blocks_(std::min<uint64_t>(memory.pages().bytes() / kWordBytes + (4 << 20), INT32_MAX)) {
  constexpr uint64_t kSmallBlock = 32;
  listing_.blocks.reserve(layout.private_pages.bytes() / kSmallBlock);
  for (const process::Area& area : layout.areas) {
    if (!area.is_file && area.is_accessible) anonymous_.add(area.start, area.end);
  }
}

void Walk::add_span(const HeapSpan& span) {
  if (span.start >= span.end || span.end > kAddressLimit) return;
  std::vector<HeapSpan>& spans = listing_.spans;
  if (span.kind == HeapSpan::Kind::kUndivided) {
    note_damage(span.start);
    listing_.undivided_bytes += span.end - span.start;
  }
  if (!spans.empty() && spans.back().end == span.start && spans.back().allocator == span.allocator &&
      spans.back().kind == span.kind) {
    spans.back().end = span.end;
  } else {
    spans.push_back(span);
  }
}

void Walk::note_damage(uint64_t address) {
  if (listing_.first_damage == 0) listing_.first_damage = address;
}

RangeSet Walk::unclaimed() const {
  std::vector<RangeSet::Run> taken;
  taken.reserve(listing_.spans.size());
  for (const HeapSpan& span : listing_.spans) taken.push_back({span.start, span.end});
  for (const LoadedFile& file : source.files())
    taken.insert(taken.end(), file.data.runs().begin(), file.data.runs().end());
  return layout.private_pages.without(RangeSet::of(std::move(taken)));
}

uint64_t Walk::end_of_anonymous(uint64_t address) const {
  const auto run = std::ranges::upper_bound(anonymous_.runs(), address, {}, &RangeSet::Run::end);
  return run != anonymous_.runs().end() && run->start <= address ? run->end : 0;
}

Listing Walk::finish() && {
  std::ranges::sort(listing_.spans, {}, &HeapSpan::start);
  uint64_t taken_up_to = 0;
  for (HeapSpan& span : listing_.spans) {
    span.start = std::max(span.start, taken_up_to);
    taken_up_to = span.end = std::max(span.start, span.end);
    if (span.kind != HeapSpan::Kind::kUndivided) listing_.claimed.add(span.start, span.end);
    if (span.kind == HeapSpan::Kind::kTables) listing_.tables.add(span.start, span.end);
  }
  RisingSearch is_freed(std::move(freed)), is_cached(std::move(cached));
  listing_.blocks.seal([&](const Block& block) {
    AllocatorTotals& sums = totals(block.allocator);
    if (is_freed.has(block.start)) return true;
    if (is_cached.has(block.start)) {
      sums.cached_bytes += block.bytes();
      listing_.cached.add(block.start - block.header_bytes(), block.end());
      return true;
    }
    sums.blocks++;
    sums.bytes += block.bytes();
    return false;
  });
  listing_.words_in_tables = std::move(words_in_tables);
  return std::move(listing_);
}

// The later walkers search page by page, and only what the earlier ones have left.
Listing list_blocks(MemorySource& source, const Layout& layout, Reader& reader) {
  Walk walk(source, layout, reader);
  walk_jemalloc(walk);
  walk_glibc(walk);
  walk_pymalloc(walk);
  return std::move(walk).finish();
}

std::vector<std::string> describe_damage(const Listing& listing, bool is_running) {
  const auto size = [](uint64_t bytes) { return format_size(static_cast<double>(bytes)); };
  const char* cause = is_running ? "it changed while it was read, or is damaged" : "it seems to be damaged";
  std::vector<std::string> sentences;
  if (listing.undivided_bytes > 0) {
    sentences.push_back(fmt::format("{} of the heap could not be divided into blocks: {}.",
                                    size(listing.undivided_bytes), cause));
  } else if (listing.first_damage != 0 && !is_running) {
    sentences.push_back(fmt::format("The allocator's records of its heap do not add up: {}.", cause));
  }
  if (listing.is_cut_short)
    sentences.emplace_back(
        "The allocator's tables claim more blocks than the memory can hold; not all are listed.");
  for (size_t at = 0; at < listing.totals.size(); at++) {
    const AllocatorTotals& totals = listing.totals[at];
    if (totals.agrees() || (is_running && difference_of(totals) < totals.own_bytes / 20 + (1 << 20)))
      continue;
    sentences.push_back(fmt::format("{} of {}'s blocks were listed, but by its own count {} is in use.",
                                    size(totals.bytes + totals.cached_bytes), kAllocatorNames[at],
                                    size(totals.own_bytes)));
  }
  return sentences;
}

}  // namespace allocprof::inspect
