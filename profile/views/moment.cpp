#include "profile/views/moment.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <fmt/core.h>

#include <cmath>
#include <ctime>
#include <optional>

#include "base/text.h"
#include "base/units.h"
#include "profile/model/summary.h"
#include "proto/heap_stats.pb.h"

namespace allocprof::profile {
namespace {

using Peak = wire::HeapStats::Peak;
constexpr int64_t kNanosInSecond = 1'000'000'000;

std::optional<time_t> parse_clock_time(std::string text, time_t now) {
  const bool is_utc = text.ends_with('z');
  if (is_utc) text.pop_back();
  std::ranges::replace(text, 't', ' ');
  for (const char* format : {"%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d", "%H:%M:%S", "%H:%M"}) {
    const bool has_date = format[1] == 'Y';
    tm parts{};
    if (!has_date) (is_utc ? gmtime_r : localtime_r)(&now, &parts);
    parts.tm_sec = 0;
    const char* end = strptime(text.c_str(), format, &parts);
    if (end == nullptr || *end != '\0') continue;
    const auto convert = [is_utc](tm& fields) {
      fields.tm_isdst = -1;
      return is_utc ? timegm(&fields) : mktime(&fields);
    };
    const int day = parts.tm_mday;
    const time_t time = convert(parts);
    if (parts.tm_mday != day || time < 0) return std::nullopt;
    if (has_date || time <= now) return time;
    parts.tm_mday--;
    return convert(parts);
  }
  return std::nullopt;
}

double bytes_of(const Peak& peak) {
  double bytes = 0;
  for (const double part : peak.bytes()) bytes += part;
  return bytes;
}

Result<const Peak*> find_peak(const Scope& scope, const wire::Selection& subject) {
  const auto& peaks = scope.profile().stats->peaks();
  uint32_t pid = subject.pids().empty() ? 0 : subject.pids(0);
  if (!subject.trees().empty()) pid = subject.trees(0);
  if (!subject.images().empty()) pid = scope.images()[0]->pid();
  if (scope.is_whole()) {
    if (const auto all = std::ranges::find(peaks, Peak::ALL, &Peak::of); all != peaks.end()) return &*all;
    pid = summarize(scope).subject().pid();
  }
  const bool has_others =
      std::ranges::any_of(scope.images(), [pid](auto* image) { return image->pid() != pid; });
  const bool wants_tree = subject.pids().empty() && subject.images().empty();
  bool is_complete = !has_others;
  const Peak* highest = nullptr;
  for (const Peak& peak : peaks) {
    const Scope::Member& member = scope.member(peak.image());
    if (!member.selected || !member.image || member.image->pid() != pid) continue;
    if (peak.of() == Peak::TREE && !wants_tree) continue;
    is_complete |= peak.of() == Peak::TREE;
    if (highest == nullptr || bytes_of(peak) > bytes_of(*highest)) highest = &peak;
  }
  if (highest != nullptr && is_complete) return highest;
  return fail("that peak was not kept; choose one process with --pid, or a tree nearer the top with --tree");
}

// Appends the peak's labels to the profile's, and returns their numbers there.
std::vector<uint32_t> add_labels(const Peak& peak, Profile& profile) {
  std::vector<uint32_t> numbers;
  const size_t most = size_t{2} * peak.stacks_size();
  for (std::string_view rest = peak.labels(); !rest.empty() && numbers.size() < most;) {
    const std::string_view text = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(text.size() + 1, rest.size()));
    numbers.push_back(text.empty() ? 0 : static_cast<uint32_t>(profile.labels.size()));
    if (!text.empty()) profile.labels.push_back(printable(text));
  }
  return numbers;
}

// Puts the peak's blocks in place of those that are live in `then`.
void add_peak_samples(const Peak& peak, const Scope& scope, Profile& then) {
  struct OfStack {
    uint32_t allocator = 0;
    uint32_t type = 0;
    float interval = 0;
  };
  absl::flat_hash_map<uint32_t, OfStack> stacks;
  for (Sample& sample : then.samples) {
    OfStack& of_stack = stacks[sample.stack];
    of_stack = {sample.allocator, sample.type, std::max(of_stack.interval, sample.live.interval)};
    sample.live = sample.unknown = {};
  }
  const std::vector<uint32_t> labels = add_labels(peak, then);
  for (int at = 0; at < peak.stacks_size(); ++at) {
    const OfStack& of_stack = stacks[peak.stacks(at)];
    // A file of the first release has no such columns, and one of the stack's samples has to do.
    const auto label = [&](const auto& column, uint32_t otherwise) {
      return at < column.size() && column[at] < labels.size() ? labels[column[at]] : otherwise;
    };
    const uint32_t type = label(peak.types(), of_stack.type);
    then.samples.push_back(
        {.stack = peak.stacks(at),
         .image = scope.member(peak.images(at)).selected ? peak.images(at) : peak.image(),
         .allocator = label(peak.allocators(), of_stack.allocator),
         .type = type,
         .live = {peak.objects(at), peak.bytes(at), peak.variances(at), peak.wastes(at), of_stack.interval},
         .is_size_estimated = then.labels[type] == kEstimatedSizeType});
  }
}

// Another moment's interval reached higher, so it may have been the true peak. The total's bar is widened to
// reach it, by way of the process that was sampled most coarsely.
void allow_for_other_moments(const Peak& peak, const Scope& scope, Profile& then) {
  if (!std::isnormal(peak.discounted_bytes()) || peak.discounted_bytes() < 1 || scope.images().empty())
    return;
  double variance = 0;
  for (const float part : peak.variances()) variance += part;
  const double deviation = std::sqrt(variance) + peak.discounted_bytes() / kDeviationsIn95Percent;
  const wire::Image* coarsest = std::ranges::max(scope.images(), {}, &wire::Image::effective_sample_bytes);
  then.images[coarsest - scope.profile().images.data()].set_peak_variance(deviation * deviation - variance);
}

}  // namespace

Result<wire::Moment> parse_moment(std::string_view text, int64_t now_unix_nanos) {
  std::string word = lowercase(text);
  word.erase(0, word.find_first_not_of(" \t"));
  word.erase(word.find_last_not_of(" \t\r\n") + 1);
  wire::Moment moment;
  if (word == "now" || word == "peak" || word == "oom") {
    moment.set_kind(word == "now"    ? wire::Moment::NOW
                    : word == "peak" ? wire::Moment::PEAK
                                     : wire::Moment::OOM);
    return moment;
  }
  moment.set_kind(wire::Moment::TIME);
  const time_t now = now_unix_nanos / kNanosInSecond;
  if (const auto time = parse_clock_time(word, now)) {
    if (*time > now)
      return fail(fmt::format("'{}' is in the future; give a time that has passed", printable(text)));
    // The whole of that second is meant.
    moment.set_unix_nanos((*time + 1) * kNanosInSecond - 1);
    return moment;
  }
  if (word.ends_with(" ago")) word.resize(word.size() - 4);
  const auto seconds = parse_seconds(word);
  if (!seconds || *seconds > static_cast<double>(now)) {
    return fail(fmt::format(
        "'{:.60}' is not a moment; give now, peak, oom, a time ago such as 10m, 14:05 or '2025-03-01 14:05'",
        printable(text)));
  }
  moment.set_unix_nanos(now_unix_nanos - static_cast<int64_t>(*seconds * 1e9));
  return moment;
}

std::string format_clock_time(int64_t unix_nanos) {
  const time_t time = unix_nanos / kNanosInSecond;
  tm parts{};
  localtime_r(&time, &parts);
  std::array<char, 64> text{};
  return {text.data(), strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S %Z", &parts)};
}

Result<Profile> at_peak(const Profile& profile, const wire::Selection& subject) {
  if (subject.pids_size() + subject.trees_size() + subject.images_size() > 1)
    return fail("a peak is of one process, one tree or everything; give --pid or --tree once");
  const auto scope = Scope::create(profile, subject);
  if (!scope) return fail(scope.error());
  if (!profile.stats || profile.stats->peaks().empty())
    return fail("this profile keeps no peaks; heap profiles that allocprof saves without --at do");
  const auto found = find_peak(*scope, subject);
  if (!found) return fail(found.error());
  const Peak& peak = **found;

  Profile then = profile;
  then.stats = nullptr;
  then.start_unix_nanos = 0;  // With the totals of a later moment, there is no rate.
  if (peak.unix_nanos() != 0) then.time_unix_nanos = peak.unix_nanos();
  // Times are converted one by one, so a peak at an image's first or last moment may seem to lie outside it.
  const absl::flat_hash_set<uint32_t> in_peak(peak.images().begin(), peak.images().end());
  for (wire::Image& image : then.images) {
    image.clear_rss_bytes();
    if (in_peak.contains(image.id()) || (image.start_unix_nanos() <= then.time_unix_nanos &&
                                         image.end_unix_nanos() >= then.time_unix_nanos)) {
      image.set_end(wire::Image::RUNNING);
      image.clear_wait_status();
    }
  }
  add_peak_samples(peak, *scope, then);
  allow_for_other_moments(peak, *scope, then);
  return then;
}

Result<const wire::Image*> last_oom_kill(const Profile& profile, const wire::Selection& subject) {
  const auto scope = Scope::create(profile, subject);
  if (!scope) return fail(scope.error());
  const wire::Image* last = nullptr;
  for (const wire::Image* image : scope->images()) {
    if (image->oom_killed() && (last == nullptr || image->end_unix_nanos() > last->end_unix_nanos()))
      last = image;
  }
  if (last == nullptr)
    return fail("no process here was OOM-killed; 'allocprof tree' shows how each one ended");
  return last;
}

}  // namespace allocprof::profile
