// Writes a profile as pprof. profile_file.h says why this is not left to protobuf alone.
#include <algorithm>
#include <array>
#include <utility>

#include "base/runtime_traits.h"
#include "profile/formats/error_comment.h"
#include "profile/formats/exports.h"
#include "profile/formats/fields.h"
#include "profile/formats/gzip.h"
#include "profile/formats/heap_stats_file.h"
#include "profile/formats/page_profiles_file.h"
#include "profile/formats/pprof_symbols.h"
#include "profile/formats/profile_file.h"
#include "profile/model/doubted_lines.h"
#include "profile/model/heap_stats.h"
#include "profile/model/sites.h"
#include "profile/model/summary.h"
#include "proto/pprof.pb.h"

namespace allocprof::profile {
namespace {

struct SampleType {
  std::string_view name;
  std::string_view unit;
  bool AbsentFigures::* is_absent;
};
constexpr std::array<SampleType, 4> kSampleTypes{{{"alloc_objects", "count", &AbsentFigures::alloc_objects},
                                                  {"alloc_space", "bytes", &AbsentFigures::alloc_bytes},
                                                  {"inuse_objects", "count", &AbsentFigures::live_objects},
                                                  {"inuse_space", "bytes", &AbsentFigures::live_bytes}}};

// The samples' numbers, depth first by stack. Neighbours then share their callers, so the file is smaller and
// its reader finds them in the cache.
std::vector<uint32_t> depth_first(const Profile& profile) {
  const StackTree& stacks = profile.stacks;
  // For each node, first the samples at and below it, and then the place of the next one.
  std::vector<uint32_t> counts(stacks.size());
  for (const Sample& sample : profile.samples) counts[sample.stack]++;
  for (size_t node = stacks.size() - 1; node > 0; --node) counts[stacks[node].caller] += counts[node];
  counts[0] = 0;
  for (size_t node = 1; node < stacks.size(); ++node) {
    uint32_t& next_in_caller = counts[stacks[node].caller];
    next_in_caller += std::exchange(counts[node], next_in_caller);
  }
  std::vector<uint32_t> order(profile.samples.size());
  for (uint32_t number = 0; number < order.size(); ++number)
    order[counts[profile.samples[number].stack]++] = number;
  return order;
}

// Samples are serialized one by one, since as objects they would take several times the memory.
class PprofWriter {
 public:
  explicit PprofWriter(const Scope& scope)
      : scope_(scope),
        profile_(scope.profile()),
        symbols_(*profile_.symbols),
        summary_(summarize(scope)),
        extras_(*file_.mutable_extras()),
        location_ids_(symbols_.locations.size()) {}

  // Returns the file in pieces, since one string would be copied each time that it grew.
  std::vector<std::string> write(std::string_view default_type, int64_t duration_nanos) && {
    for (const uint32_t number : depth_first(profile_)) {
      const Sample& sample = profile_.samples[number];
      const auto [allocator, holder] = scope_.share(sample);
      const bool allocated = allocator && !sample.allocated.empty();
      const bool held = holder && !(sample.live.empty() && sample.unknown.empty());
      const bool together = allocated && held && holder == allocator && !sample.ended;
      if (allocated) write_sample(sample, *allocator, true, together);
      if (held && !together) write_sample(sample, *holder, false, true);
    }
    write_symbols(symbols_, used_locations_, strings_, file_);
    if (symbols_.traits) write_traits(*symbols_.traits);
    write_header(default_type);
    file_.set_kind(static_cast<uint32_t>(profile_.kind));
    file_.set_duration_nanos(duration_nanos);
    pieces_.push_back(file_.SerializeAsString());
    if (profile_.stats) write_heap_stats();
    pieces_.push_back(encode_page_profiles(profile_, scope_.selection()));
    return std::move(pieces_);
  }

 private:
  using Labels = std::vector<std::pair<int64_t, int64_t>>;
  // A string that has doubled up to this size holds 16 MiB, so a piece wastes little and is not copied again.
  static constexpr size_t kPieceBytes = size_t{12} << 20;

  int64_t intern(std::string_view text) { return strings_.intern(text); }

  Labels make_labels(const Sample& sample, const wire::Image* image, bool inherited, bool ended) {
    Labels labels;
    const auto add = [&](std::string_view key, std::string_view value) {
      if (!value.empty()) labels.push_back({intern(key), intern(value)});
    };
    add("allocator", profile_.labels[sample.allocator]);
    add("type", type_name(profile_.labels[sample.type]));
    if (is_line_doubted(profile_.labels[sample.type])) add("line_in_doubt", "true");
    if (inherited) add("inherited", "true");
    if (ended) add("ended", "true");
    if (!image) return labels;
    add("pid", std::to_string(image->pid()));
    add("comm", image->comm());
    add("cgroup", image->cgroup());
    add("unit", image->unit());
    add("container", image->container());
    return labels;
  }

  void write_sample(const Sample& sample, const Scope::Member& member, bool with_allocated, bool with_held) {
    sample_.Clear();
    const uint32_t shown_image = member.image ? member.image->id() : sample.image;
    uint64_t key = combine_keys(shown_image, sample.type);
    uint32_t stack_key = 0;
    for (uint32_t node = sample.stack; node != 0; node = profile_.stacks[node].caller) {
      const uint32_t location = profile_.stacks[node].location;
      if (location_ids_[location] == 0) {
        used_locations_.push_back(location);
        addresses_.push_back(symbols_.locations[location].address);
        location_ids_[location] = static_cast<uint32_t>(used_locations_.size());
      }
      sample_.add_location_id(location_ids_[location]);
      key = combine_keys(key, addresses_[location_ids_[location] - 1]);
      stack_key = extend_stack_key(stack_key, addresses_[location_ids_[location] - 1]);
    }

    const Amount allocated = with_allocated ? scope_.resized(sample.allocated) : Amount{};
    const Amount live = with_held ? scope_.resized(sample.live) : Amount{};
    const Amount unknown = with_held ? sample.unknown : Amount{};
    const std::array values{allocated.objects, allocated.bytes, live.objects, live.bytes};
    for (size_t type = 0; type < kSampleTypes.size(); ++type) {
      if (!(profile_.absent.*kSampleTypes[type].is_absent))
        sample_.add_value(round_unbiased(values[type], key));
    }
    if (!summary_.exact()) {
      errors_.add(stack_key, with_allocated ? scope_.sized(sample, sample.allocated) : Amount{},
                  with_held ? scope_.sized(sample, sample.live) : Amount{});
    }

    const bool inherited = shown_image != sample.image;
    const bool ended = !member.running() || (with_held && sample.ended);
    const auto [labels, added] =
        labels_.try_emplace({shown_image, sample.allocator, sample.type, inherited, ended});
    if (added) labels->second = make_labels(sample, member.image, inherited, ended);
    for (const auto& [name, value] : labels->second) {
      pprof::Label& label = *sample_.add_label();
      label.set_key(name);
      label.set_str(value);
    }

    if (pieces_.back().size() > kPieceBytes) pieces_.emplace_back();
    pieces_.back() += field_header(pprof::Profile::kSampleFieldNumber, sample_.ByteSizeLong());
    sample_.AppendToString(&pieces_.back());

    if (profile_.stats) sample_of_stack_.try_emplace(sample.stack, extras_.image_size());
    extras_.add_image(sample.image);
    extras_.add_holders(with_held ? holder_set(sample.holders) : 0);
    extras_.add_ended(with_held && sample.ended);
    extras_.add_allocated_variance(narrow_variance(allocated.variance));
    extras_.add_live_variance(narrow_variance(live.variance));
    extras_.add_interval(std::max(sample.allocated.interval, sample.live.interval));
    if (profile_.knows_waste) {
      extras_.add_allocated_waste(allocated.waste);
      extras_.add_live_waste(live.waste);
    }
    extras_.add_unknown_objects(unknown.objects);
    extras_.add_unknown_bytes(unknown.bytes);
    extras_.add_unknown_variance(narrow_variance(unknown.variance));
  }

  // The file's number for a holder set, cut down to the scope. Numbers start at 1.
  uint32_t holder_set(uint32_t set) {
    if (set == 0) return 0;
    const auto [entry, added] = holder_sets_.try_emplace(set, extras_.holder_sets_size() + 1);
    if (added) {
      auto& holders = *extras_.add_holder_sets();
      for (const uint32_t id : profile_.holder_sets[set]) {
        if (scope_.member(id).holds) holders.add_images(id);
      }
    }
    return entry->second;
  }

  void write_traits(const RuntimeTraits& traits) {
    for (const auto& [name, list] : kTraitLists) {
      auto& written = *extras_.add_runtime_traits();
      written.set_name(std::string(name));
      for (const std::string& value : traits.*list) written.add_values(value);
    }
  }

  void write_header(std::string_view default_type) {
    const auto describe = [this](pprof::ValueType& value, std::string_view type, std::string_view unit) {
      value.set_type(intern(type));
      value.set_unit(intern(unit));
    };
    for (const SampleType& type : kSampleTypes) {
      if (!(profile_.absent.*type.is_absent)) describe(*file_.add_sample_type(), type.name, type.unit);
    }
    describe(*file_.mutable_period_type(), "space", "bytes");
    file_.set_period(static_cast<int64_t>(summary_.sample_bytes()));
    file_.set_time_nanos(profile_.time_unix_nanos);
    if (default_type.empty() && summary_.live_heap() == wire::Summary::UNKNOWN) default_type = "alloc_space";
    file_.set_default_sample_type(intern(default_type));
    file_.add_comment(intern(summary_.exact() ? kExactComment : kInexactComment));
    if (profile_.kind != Kind::kHeap)
      file_.add_comment(intern("profile: " + std::string(name_of(profile_.kind))));
    for (const std::string& warning : summary_.warnings())
      file_.add_comment(intern(std::string(kWarningComment) + warning));
    for (const std::string& note : summary_.notes()) file_.add_comment(intern("note: " + note));
    if (!summary_.exact() && !profile_.lacks_errors) file_.add_comment(intern(std::move(errors_).finish()));

    for (const wire::Image* image : scope_.images()) *extras_.add_images() = *image;
    extras_.set_real_sizes(scope_.has_real_sizes());
    extras_.set_lacks_errors(profile_.lacks_errors);
    *extras_.mutable_health() = profile_.health;
    extras_.set_start_unix_nanos(profile_.start_unix_nanos);
    // The timeline is of all processes, and would mislead beside a part of them.
    if (!scope_.has_every_image()) return;
    for (const TimelinePoint& point : profile_.timeline) {
      auto& written = *extras_.add_timeline();
      written.set_unix_nanos(point.unix_nanos);
      written.set_live_bytes(point.live_bytes);
      written.set_rss_bytes(point.rss_bytes);
    }
  }

  // These can be as large as all the samples, so they are not copied into `file_` and out again. They go in a
  // second Extras, which protobuf merges with the first.
  void write_heap_stats() {
    std::string stats = pack_heap_stats(scope_, sample_of_stack_);
    const std::string inner = field_header(pprof::Extras::kStatsFieldNumber, stats.size());
    pieces_.push_back(field_header(pprof::Profile::kExtrasFieldNumber, inner.size() + stats.size()) + inner);
    pieces_.push_back(std::move(stats));
  }

  const Scope& scope_;
  const Profile& profile_;
  const Symbols& symbols_;
  const wire::Summary summary_;
  pprof::Profile file_;  // All but the samples.
  pprof::Extras& extras_;
  pprof::Sample sample_;
  std::vector<std::string> pieces_{""};
  StringTable strings_{file_};
  ErrorCommentWriter errors_;
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, uint32_t, bool, bool>, Labels> labels_;
  absl::flat_hash_map<uint32_t, uint32_t> holder_sets_;
  absl::flat_hash_map<uint32_t, uint32_t> sample_of_stack_;
  std::vector<uint32_t> location_ids_;
  std::vector<uint32_t> used_locations_;  // In the order of their ids, as are the addresses.
  std::vector<uint64_t> addresses_;
};

}  // namespace

Result<std::string> encode_pprof(const Scope& scope, std::string_view default_type, int64_t duration_nanos) {
  return gzip(PprofWriter(scope).write(default_type, duration_nanos));
}

Result<std::string> encode_pprof(const Profile& profile) {
  wire::Selection everything;
  everything.set_with_ended(true);
  return Scope::create(profile, everything).and_then([](const Scope& scope) { return encode_pprof(scope); });
}

}  // namespace allocprof::profile
