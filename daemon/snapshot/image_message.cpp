#include "daemon/snapshot/image_message.h"

#include <algorithm>
#include <array>

namespace allocprof {
namespace {

void add_observation(const process::Observation& observation, wire::Image& message) {
  // In the order of process::Observation::Mode.
  constexpr std::array<std::pair<wire::Image::Observation, const char*>, 5> kModes{{
      {wire::Image::UNOBSERVED, "none"},
      {wire::Image::UPROBES, "uprobes"},
      {wire::Image::WINDOWS, "windows"},
      {wire::Image::WAITING, "waiting"},
      {wire::Image::GATE, "gate"},
  }};
  const auto& [value, name] = kModes.at(static_cast<size_t>(observation.mode));
  message.set_observation(value);
  message.set_mode(name);
  message.set_gate_bytes(observation.gate_bytes);
  message.set_overhead_percent(observation.overhead_percent);
  message.set_coverage(observation.coverage);
  message.set_totals_are_lower_bounds(observation.totals_are_lower_bounds);
  for (const std::string& allocator : observation.unknown_live_allocators)
    message.add_unknown_live_allocators(allocator);
  message.set_why_windows(observation.why_windows);
  message.set_gate_pause_seconds(static_cast<double>(observation.gate_pause_nanos) / 1e9);
}

// Whether some allocator's calls go unseen for good, so that a leak there would not show.
bool has_uncovered_heap(const process::Image& image) {
  using enum process::Remark;
  constexpr std::array kLasting{kUncoveredHeap, kUnknownEntryPoints, kProbesMissFile, kUnreadableFile,
                                kNotProbed,     kCannotPause,        kGateBypassed,   kGateAvoided};
  return std::ranges::any_of(kLasting, [&](process::Remark code) { return image.remarks.has(code); });
}

}  // namespace

wire::Image to_message(const process::Image& image, process::ImageId parent) {
  constexpr std::array kOrigins{wire::Image::ATTACH, wire::Image::FORK, wire::Image::EXEC};
  constexpr std::array kEnds{wire::Image::RUNNING, wire::Image::EXECUTED, wire::Image::EXITED,
                             wire::Image::DETACHED};
  wire::Image message;
  message.set_id(image.id);
  message.set_parent(parent);
  message.set_pid(image.pid);
  message.set_origin(kOrigins.at(static_cast<size_t>(image.origin)));
  message.set_end(kEnds.at(static_cast<size_t>(image.end)));
  message.set_start_unix_nanos(image.start_unix_nanos);
  message.set_end_unix_nanos(image.end_unix_nanos);
  if (image.wait_status) message.set_wait_status(*image.wait_status);
  message.set_oom_killed(image.oom_killed);
  message.set_folded_images(image.folded_images);

  message.set_comm(image.comm);
  message.set_command_line(image.command_line);
  message.set_cgroup(image.cgroup);
  message.set_unit(image.unit);
  message.set_container(image.container);
  message.set_uid(image.uid);
  message.set_owner(image.owner);
  message.set_before_attach_bytes(image.before_attach_bytes);

  for (const std::string& allocator : image.allocators) message.add_allocators(allocator);
  message.set_sample_bytes(image.sample_bytes);
  message.set_was_sampled(image.was_sampled);
  message.set_coarsest_sample_bytes(image.recent_intervals.coarsest());
  message.set_effective_sample_bytes(image.first_interval);  // A profile raises it by what its samples show.
  message.set_lost_events(image.lost_events);
  for (const auto& [allocator, seen] : image.collections) {
    wire::Collections& collections = *message.add_collections();
    collections.set_allocator(allocator);
    collections.set_count(seen.count);
    collections.set_pause_nanos(seen.pause_nanos);
    collections.set_longest_pause_nanos(seen.longest_pause_nanos);
  }
  add_observation(image.observation, message);
  for (std::string& gap : image.remarks.gap_sentences()) message.add_gaps(std::move(gap));
  for (std::string& note : image.remarks.note_sentences()) message.add_notes(std::move(note));
  message.set_has_uncovered_heap(has_uncovered_heap(image));
  message.set_uncovered_runtime(image.uncovered_runtime);
  if (const auto& unseen = image.growth.unseen) {
    wire::UnseenGrowth& growth = *message.mutable_unseen_growth();
    growth.set_bytes(unseen->bytes);
    growth.set_most_bytes(unseen->most_bytes);
    growth.set_nanos(unseen->nanos);
    growth.set_place(static_cast<wire::UnseenGrowth::Place>(unseen->place));
    growth.set_where(unseen->where);
  }
  return message;
}

}  // namespace allocprof
