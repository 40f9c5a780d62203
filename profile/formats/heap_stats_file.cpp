#include "profile/formats/heap_stats_file.h"

#include <algorithm>
#include <cmath>

#include "base/buckets.h"
#include "profile/formats/fields.h"
#include "profile/model/heap_stats.h"

namespace allocprof::profile {
namespace {

bool is_sound(const wire::HeapStats::ImageStats& watch) {
  return watch.window_nanos() > 0 && watch.nanos() / watch.window_nanos() < kWindows;
}

bool is_sound(const wire::HeapStats::Peak& peak) {
  const auto fits = [&](const auto& column) {
    return column.size() == peak.stacks_size() &&
           std::ranges::all_of(column, [](double value) { return std::isfinite(value) && value >= 0; });
  };
  return fits(peak.images()) && fits(peak.objects()) && fits(peak.bytes()) && fits(peak.variances()) &&
         fits(peak.wastes());
}

}  // namespace

std::string pack_heap_stats(const Scope& scope,
                            const absl::flat_hash_map<uint32_t, uint32_t>& sample_of_stack) {
  const Profile& profile = scope.profile();
  const auto renumber = [&](uint32_t& stack) {
    const auto found = sample_of_stack.find(stack);
    if (found != sample_of_stack.end()) stack = found->second;
    return found != sample_of_stack.end();
  };
  // Protobuf merges messages that are joined end to end, so each entry is serialized alone and none is kept.
  std::string bytes;
  wire::HeapStats part;
  for (const auto& record : profile.stats->stack_stats()) {
    uint32_t stack = record.stack();
    if (!scope.member(record.image()).holds || !renumber(stack)) continue;
    (*part.add_stack_stats() = record).set_stack(stack);
    part.AppendToString(&bytes);
    part.Clear();
  }
  for (const auto& watch : profile.stats->image_stats()) {
    if (scope.member(watch.image()).holds) *part.add_image_stats() = watch;
  }
  const auto is_selected = [&](uint32_t image) { return scope.member(image).selected; };
  const bool has_all = scope.has_every_image();
  for (wire::HeapStats::Peak peak : profile.stats->peaks()) {
    const bool belongs = has_all || (peak.of() != wire::HeapStats::Peak::ALL && is_selected(peak.image()) &&
                                     std::ranges::all_of(peak.images(), is_selected));
    if (belongs && std::ranges::all_of(*peak.mutable_stacks(), renumber)) *part.add_peaks() = std::move(peak);
  }
  part.AppendToString(&bytes);
  return bytes;
}

bool unpack_heap_stats(std::string_view bytes, Profile& profile) {
  // An empty entry is two bytes in the file and far more in memory, so their number is bounded first. A
  // sample has at most one, and an image three: its own, its peak and its tree's peak.
  size_t room = 3 * (profile.samples.size() + profile.images.size()) + 1;
  const std::shared_ptr<wire::HeapStats> stats = new_heap_stats();
  const auto fits = [&room](const RawField&) { return room-- > 0; };
  if (!for_each_field(bytes, fits) || !stats->ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return false;
  }
  const auto renumber = [&](uint32_t& stack) {
    if (stack >= profile.samples.size()) return false;
    stack = profile.samples[stack].stack;
    return true;
  };
  for (auto& record : *stats->mutable_stack_stats()) {
    uint32_t stack = record.stack();
    if (!renumber(stack)) return false;
    record.set_stack(stack);
  }
  for (auto& peak : *stats->mutable_peaks()) {
    if (!is_sound(peak) || !std::ranges::all_of(*peak.mutable_stacks(), renumber)) return false;
  }
  profile.stats = stats;
  return std::ranges::all_of(stats->image_stats(), [](const auto& watch) { return is_sound(watch); });
}

}  // namespace allocprof::profile
