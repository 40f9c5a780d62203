#include "daemon/snapshot/heap_stats_builder.h"

#include <cmath>

#include "base/clock.h"
#include "daemon/process/procfs.h"
#include "profile/formats/heap_stats_file.h"
#include "profile/model/variance.h"
#include "proto/heap_stats.pb.h"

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

void describe_watch(const heap::Biography& biography, const wire::Image& image,
                    wire::Evidence::Watch& watch) {
  watch.set_image(image.id());
  watch.set_nanos(biography.last - biography.start);
  watch.set_window_nanos(biography.window_nanos);
  watch.set_late(image.before_attach_bytes() > 0);
  const bool sees_all = !biography.was_sampled && image.sample_bytes() == 0 && image.mode() != "gate";
  watch.set_sees_unmatched_frees(sees_all);
  watch.set_unmatched_frees(std::llround(biography.inherited_frees) +
                            (sees_all && watch.late() ? biography.unmatched_frees : 0));
  const bool just_left = image.end() == wire::Image::DETACHED && monotonic_nanos() - biography.last < kSecond;
  if (!watch.late() || (image.end() != wire::Image::RUNNING && !just_left)) return;
  if (const auto status = process::read_status(image.pid()))
    watch.set_rss_growth_bytes(static_cast<int64_t>(status->anonymous_bytes - image.before_attach_bytes()));
}

void add_records(const heap::Biography& biography, const heap::Biography::Census& census,
                 const heap::Snapshot& ledger, wire::Evidence& evidence) {
  for (const auto& piece : biography.traces) {
    for (const heap::Trace& trace : *piece) census.prefetch(trace.site);
    for (const heap::Trace& trace : *piece) {
      wire::Evidence::Record& record = *evidence.add_records();
      record.set_image(biography.image);
      record.set_stack(ledger.sites[trace.site].stack);
      record.set_longest_life_nanos(trace.longest_life);
      record.set_short_lived_bytes(std::llround(trace.short_lived_bytes));
      put_rounded(trace.changes, *record.mutable_changes());
      put_rounded(trace.lifetimes, *record.mutable_lifetimes());
      const auto survivors = census.find(trace.site);
      if (survivors == census.end()) continue;
      record.set_live_samples(survivors->second.samples);
      put_rounded(survivors->second.bytes_by_birth, *record.mutable_survivors());
      put_rounded(survivors->second.sizes, *record.mutable_sizes());
      put_rounded(survivors->second.ages, *record.mutable_ages());
    }
  }
}

void add_peak(const heap::Peak& peak, const RecorderSnapshot& recorded, wire::Evidence& evidence) {
  using Written = wire::Evidence::Peak;
  Written& written = *evidence.add_peaks();
  written.set_of(peak.image == 0 ? Written::ALL : peak.of_tree ? Written::TREE : Written::PROCESS);
  written.set_image(peak.image);
  written.set_unix_nanos(peak.time == 0 ? 0 : to_unix_nanos(peak.time));
  for (const auto& [site, origin, share] : heap::add_up(peak)) {
    const proto::Amount amount = recorded.exported(site, share);
    written.add_stacks(recorded.ledger.sites[site].stack);
    const bool is_listed = image_with_id(recorded.images, origin) != nullptr;
    if (peak.of_tree && !is_listed) written.set_has_unlisted_images(true);
    written.add_images(peak.of_tree && is_listed ? origin : peak.image);
    written.add_objects(amount.objects);
    written.add_bytes(std::max(amount.bytes, 0.0));
    written.add_variances(proto::narrow_variance(amount.variance));
    written.add_wastes(std::max(amount.waste, 0.0));
  }
}

}  // namespace

std::shared_ptr<const wire::Evidence> build_evidence(EvidenceSnapshot snapshot,
                                                     const RecorderSnapshot& recorded) {
  const heap::Snapshot& ledger = recorded.ledger;
  const std::vector<wire::Image>& images = recorded.images;
  const std::shared_ptr<wire::Evidence> evidence = proto::new_evidence();
  for (heap::Biography& biography : snapshot.biographies) {
    const wire::Image* image = image_with_id(images, biography.image);
    if (image == nullptr || biography.traces.empty()) continue;
    if (biography.census_at_end) {
      add_records(biography, *biography.census_at_end, ledger, *evidence);
    } else {
      biography.extend_to(snapshot.time);
      const auto account =
          std::ranges::lower_bound(ledger.accounts, biography.image, {}, [](auto& one) { return one.first; });
      add_records(biography, biography.take_census(account->second.blocks, ledger.thinning_bytes), ledger,
                  *evidence);
    }
    describe_watch(biography, *image, *evidence->add_watches());
  }

  // Thousands of forks of one large heap would each list all of it, so the smallest peaks may be left out.
  constexpr size_t kMaxShares = 4'000'000;
  std::ranges::sort(snapshot.peaks, {}, [](auto& peak) { return std::pair(peak.image != 0, -peak.bytes); });
  size_t shares = 0;
  for (const heap::Peak& peak : snapshot.peaks) {
    if (shares > kMaxShares || (peak.image != 0 && image_with_id(images, peak.image) == nullptr)) continue;
    add_peak(peak, recorded, *evidence);
    shares += evidence->peaks().rbegin()->stacks_size();
  }
  return evidence;
}

}  // namespace allocprof
