#include "daemon/snapshot/heap_stats_builder.h"

#include <cmath>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/heap/peak_estimate.h"
#include "daemon/process/procfs.h"
#include "profile/model/doubted_lines.h"
#include "profile/model/heap_stats.h"

namespace allocprof {
namespace {

const wire::Image* image_with_id(const std::vector<wire::Image>& images, uint32_t id) {
  const auto found = std::ranges::lower_bound(images, id, {}, &wire::Image::id);
  return found != images.end() && found->id() == id ? &*found : nullptr;
}

template <size_t N>
void put_rounded(const heap::SparseSums<N>& sums, google::protobuf::RepeatedField<int64_t>& list) {
  const std::array<double, N> values = sums.all();
  int used = N;
  while (used > 0 && std::abs(values[used - 1]) < 0.5) used--;
  list.Reserve(used);
  for (int at = 0; at < used; at++) list.Add(std::llround(values[at]));
}

void describe_watch(const heap::ImageLifetimes& lifetimes, const wire::Image& image,
                    wire::HeapStats::ImageStats& watch) {
  watch.set_image(image.id());
  watch.set_nanos(lifetimes.last - lifetimes.start);
  watch.set_window_nanos(lifetimes.window_nanos);
  watch.set_late(image.before_attach_bytes() > 0);
  // The gate passes on only the frees of blocks that it knows, and windows miss frees of every kind.
  const bool was_filtered = image.observation() == wire::Image::GATE || image.gate_pause_seconds() > 0 ||
                            image.unknown_live_allocators_size() > 0;
  const bool sees_all = !lifetimes.was_sampled && image.sample_bytes() == 0 && !was_filtered;
  watch.set_sees_unmatched_frees(sees_all);
  watch.set_unmatched_frees(std::llround(lifetimes.inherited_frees) +
                            (sees_all && watch.late() ? lifetimes.unmatched_frees : 0));
  const bool just_left = image.end() == wire::Image::DETACHED && monotonic_nanos() - lifetimes.last < kSecond;
  if (!watch.late() || (image.end() != wire::Image::RUNNING && !just_left)) return;
  // A process gets its own copy of each page of code that has a breakpoint.
  constexpr uint64_t kProbedPagesBytes = 64 << 10;
  const uint64_t ours = image.gate_bytes() + kProbedPagesBytes;
  if (const auto status = process::read_status(image.pid()))
    watch.set_rss_growth_bytes(
        static_cast<int64_t>(status->anonymous_bytes - image.before_attach_bytes() - ours));
}

void add_records(const heap::ImageLifetimes& lifetimes, const heap::ImageLifetimes::SurvivorsBySite& by_site,
                 const heap::Snapshot& ledger, wire::HeapStats& stats) {
  for (const auto& piece : lifetimes.sites) {
    for (const heap::SiteLifetimes& at_site : *piece) by_site.prefetch(at_site.site);
    for (const heap::SiteLifetimes& at_site : *piece) {
      wire::HeapStats::StackStats& record = *stats.add_stack_stats();
      record.set_image(lifetimes.image);
      record.set_stack(ledger.sites[at_site.site].stack);
      record.set_longest_life_nanos(at_site.longest_life);
      record.set_short_lived_bytes(std::llround(at_site.short_lived_bytes));
      put_rounded(at_site.changes, *record.mutable_changes());
      put_rounded(at_site.lifetimes, *record.mutable_lifetimes());
      const auto survivors = by_site.find(at_site.site);
      if (survivors == by_site.end()) continue;
      record.set_live_samples(survivors->second.samples);
      put_rounded(survivors->second.bytes_by_birth, *record.mutable_survivors());
      put_rounded(survivors->second.sizes, *record.mutable_sizes());
      put_rounded(survivors->second.ages, *record.mutable_ages());
    }
  }
}

void add_peak(const heap::Peak& peak, const RecorderSnapshot& recorded, wire::HeapStats& stats) {
  using Written = wire::HeapStats::Peak;
  Written& written = *stats.add_peaks();
  written.set_of(peak.image == 0 ? Written::ALL : peak.of_tree ? Written::TREE : Written::PROCESS);
  written.set_image(peak.image);
  written.set_unix_nanos(peak.time == 0 ? 0 : to_unix_nanos(peak.time));
  absl::flat_hash_map<std::string, uint32_t> labels;
  const auto label = [&](const std::string& text) {
    const auto [entry, is_new] = labels.try_emplace(text, labels.size());
    if (is_new) written.mutable_labels()->append(printable(text)).push_back('\n');
    return entry->second;
  };
  std::vector<heap::Peak::Share> shares = heap::add_up(peak);
  double variance = 0;
  for (const heap::Peak::Share& share : shares) variance += share.amount.variance;
  const double high_end = peak.bytes + heap::kPeakDeviations * std::sqrt(std::max(variance, 0.0));
  written.set_discounted_bytes(std::max(peak.highest_high_end - high_end - 0.5, 0.0));
  heap::discount_chance(peak, recorded.ledger, shares);
  for (const auto& [site, origin, share] : shares) {
    const profile::Amount amount = recorded.exported(site, share);
    const auto [stack, type, allocator] = recorded.ledger.sites[site];
    written.add_stacks(stack);
    written.add_allocators(label(recorded.allocators[allocator]));
    written.add_types(label(
        type == 0 ? ""
                  : profile::type_label(recorded.types[type].name, recorded.types[type].is_approximate)));
    const bool is_listed = image_with_id(recorded.images, origin) != nullptr;
    if (peak.of_tree && !is_listed) written.set_has_unlisted_images(true);
    written.add_images(peak.of_tree && is_listed ? origin : peak.image);
    written.add_objects(amount.objects);
    written.add_bytes(std::max(amount.bytes, 0.0));
    written.add_variances(profile::narrow_variance(amount.variance));
    written.add_wastes(std::max(amount.waste, 0.0));
  }
}

}  // namespace

std::shared_ptr<const wire::HeapStats> build_heap_stats(HeapStatsSnapshot snapshot,
                                                        const RecorderSnapshot& recorded) {
  const heap::Snapshot& ledger = recorded.ledger;
  const std::vector<wire::Image>& images = recorded.images;
  const std::shared_ptr<wire::HeapStats> stats = profile::new_heap_stats();
  for (heap::ImageLifetimes& lifetimes : snapshot.lifetimes) {
    const wire::Image* image = image_with_id(images, lifetimes.image);
    if (image == nullptr || lifetimes.sites.empty()) continue;
    if (lifetimes.survivors_at_end) {
      add_records(lifetimes, *lifetimes.survivors_at_end, ledger, *stats);
    } else {
      lifetimes.extend_to(snapshot.time);
      const auto account =
          std::ranges::lower_bound(ledger.accounts, lifetimes.image, {}, [](auto& one) { return one.first; });
      add_records(lifetimes, lifetimes.count_survivors(account->second.blocks, ledger.thinning_bytes), ledger,
                  *stats);
    }
    describe_watch(lifetimes, *image, *stats->add_image_stats());
  }

  // Thousands of forks of one large heap would each list all of it, so the smallest peaks may be left out.
  constexpr size_t kMaxShares = 4'000'000;
  std::ranges::sort(snapshot.peaks, {}, [](auto& peak) { return std::pair(peak.image != 0, -peak.bytes); });
  size_t shares = 0;
  for (const heap::Peak& peak : snapshot.peaks) {
    if (shares > kMaxShares || (peak.image != 0 && image_with_id(images, peak.image) == nullptr)) continue;
    add_peak(peak, recorded, *stats);
    shares += stats->peaks().rbegin()->stacks_size();
  }
  return stats;
}

}  // namespace allocprof
