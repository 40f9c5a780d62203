#include "profile/model/collections.h"

#include <fmt/core.h>

#include <algorithm>

namespace allocprof::profile {

void add_collections(google::protobuf::RepeatedPtrField<wire::Collections>& totals,
                     const wire::Collections& more) {
  const auto known = std::ranges::find(totals, more.allocator(), &wire::Collections::allocator);
  wire::Collections& sum = known != totals.end() ? *known : *totals.Add();
  sum.set_allocator(more.allocator());
  sum.set_count(sum.count() + more.count());
  sum.set_pause_nanos(sum.pause_nanos() + more.pause_nanos());
  sum.set_longest_pause_nanos(std::max(sum.longest_pause_nanos(), more.longest_pause_nanos()));
}

std::string collections_text(const wire::Collections& collections) {
  const std::string seen = fmt::format("{}: {} collection{} seen", collections.allocator(),
                                       collections.count(), collections.count() == 1 ? "" : "s");
  if (collections.pause_nanos() == 0) return seen + ", so garbage still counts as live";
  return fmt::format("{}, with pauses of {:.2f} ms in all and {:.2f} ms at most", seen,
                     static_cast<double>(collections.pause_nanos()) / 1e6,
                     static_cast<double>(collections.longest_pause_nanos()) / 1e6);
}

}  // namespace allocprof::profile
