#include "daemon/inspect/memory/page_changes.h"

#include <bit>

namespace allocprof::inspect {
namespace {

constexpr uint64_t kUnreadableHash = 0;

// Each step can be undone, so a change of one word always shows. The lanes keep the multiplier busy.
uint64_t hash_page(const Page& page) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  uint64_t a = 1, b = 2, c = 3, d = 4;
  for (const uint64_t *word = page.data(), *end = word + page.size(); word != end; word += 4) {
    a = ((a << 29 | a >> 35) ^ word[0]) * kOdd;
    b = ((b << 29 | b >> 35) ^ word[1]) * kOdd;
    c = ((c << 29 | c >> 35) ^ word[2]) * kOdd;
    d = ((d << 29 | d >> 35) ^ word[3]) * kOdd;
  }
  return a ^ std::rotl(b, 16) ^ std::rotl(c, 32) ^ std::rotl(d, 48);
}

}  // namespace

PageChanges::PageChanges(RangeSet pages)
    : pages_(std::move(pages)), hashes_(pages_.bytes() / kPageSize), states_(hashes_.size()) {}

void PageChanges::note(uint64_t address, const Page* page) {
  if (!pages_.contains(address)) return;
  const size_t number = number_of(address);
  const uint64_t hash = page != nullptr ? hash_page(*page) : kUnreadableHash;
  if (states_[number] == State::kUnseen) {
    states_[number] = State::kSame;
    hashes_[number] = hash;
  } else if (hash != hashes_[number]) {
    states_[number] = State::kChanged;
  } else if (page == nullptr && states_[number] == State::kSame) {
    has_unreadable_page_ = true;
  }
}

RangeSet PageChanges::changed_among(const RangeSet& pages) const {
  RangeSet changed;
  for_each_page(pages, [&](uint64_t address) {
    if (has_changed(address)) changed.add(address, address + kPageSize);
  });
  return changed;
}

}  // namespace allocprof::inspect
