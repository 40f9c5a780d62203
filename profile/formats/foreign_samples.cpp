#include "profile/formats/foreign_samples.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

namespace allocprof::profile {
namespace {

constexpr size_t kMaxForeignWarnings = 32;
// With inlining, an allocator is no more frames deep than this. A match further out is a hook's caller.
constexpr size_t kMaxAllocatorDepth = 16;

bool is_allocators_function(std::string_view name) {
  for (const std::string_view prefix : {"_rjem_", "je_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  constexpr auto kEntryPoints =
      std::to_array<std::string_view>({"malloc", "calloc", "realloc", "mallocx", "rallocx", "malloc_default",
                                       "posix_memalign", "aligned_alloc", "memalign", "tc_malloc",
                                       "tc_calloc", "tc_realloc", "tc_memalign", "tc_posix_memalign"});
  constexpr auto kInsides =
      std::to_array<std::string_view>({"prof_backtrace", "prof_tctx_create", "prof_alloc_prep", "imalloc",
                                       "tcmalloc::", "MallocHook::", "tc_new"});
  return std::ranges::count(kEntryPoints, name) != 0 ||
         std::ranges::any_of(kInsides, [name](std::string_view start) { return name.starts_with(start); });
}

// A foreign profile keeps only totals, so this takes all of a stack's blocks to be of the mean size. Without
// a count it takes them to be tiny, which gives the widest bar.
double variance_from_period(const Amount& amount, double period) {
  if (period <= 1 || amount.bytes <= 0) return 0;
  if (amount.objects <= 0) return amount.bytes * period;
  const double size = amount.bytes / amount.objects;
  return amount.bytes * size / std::expm1(size / period);
}

}  // namespace

ForeignSamples::ForeignSamples(const PprofTables& tables, const Symbols& symbols, uint64_t period)
    : tables_(tables), symbols_(symbols), period_(period), is_allocator_(symbols.locations.size()) {
  absl::flat_hash_set<int64_t> seen;  // Many comments may name one long string.
  for (const int64_t index : tables.file.comment()) {
    if (!tables.has_text(index) || !seen.insert(index).second) continue;
    const std::string_view comment = tables.text(index);
    says_exact_ |= comment == kExactComment;
    says_inexact_ |= comment == kInexactComment;
    errors_.read(comment);
    if (comment.starts_with(kWarningComment) && warnings_.size() < kMaxForeignWarnings)
      warnings_.emplace_back(comment.substr(kWarningComment.size()));
  }
  if (says_exact_ || errors_.has_any()) return;
  for (size_t number = 0; number < symbols.locations.size(); ++number) {
    // A frame in no module is a script's, whose names mean other things.
    const Location& location = symbols.locations[number];
    is_allocator_[number] = location.mapping != Location::kNoMapping &&
                            is_allocators_function(symbols.functions[location.lines.back().function].name);
  }
}

std::span<const uint32_t> ForeignSamples::without_allocator(std::span<const uint32_t> stack) const {
  size_t inside = 0;
  for (size_t depth = 1; depth < std::min(stack.size(), kMaxAllocatorDepth); ++depth) {
    if (is_allocator_[stack[depth - 1]]) inside = depth;
  }
  return stack.subspan(inside);
}

void ForeignSamples::estimate_errors(std::span<const uint32_t> stack, Sample& sample) const {
  if (errors_.has_any()) {
    uint32_t key = 0;
    for (const uint32_t location : stack) key = extend_stack_key(key, symbols_.locations[location].address);
    return errors_.restore(key, sample);
  }
  for (Amount* amount : {&sample.allocated, &sample.live})
    amount->variance = variance_from_period(*amount, static_cast<double>(period_));
}

void ForeignSamples::describe(Profile& profile) const {
  const int64_t duration = tables_.file.duration_nanos();
  if (duration > 0 && duration < profile.time_unix_nanos)
    profile.start_unix_nanos = profile.time_unix_nanos - duration;
  for (const std::string& warning : warnings_) profile.health.add_warnings(warning);
  if (!says_inexact_ && (period_ == 1 || (says_exact_ && period_ == 0))) return;
  profile.lacks_errors = period_ == 0 && !errors_.has_any();
  profile.sample_bytes = profile.lacks_errors ? 0 : std::max<uint64_t>(period_, 1);
}

}  // namespace allocprof::profile
