#include "profile/model/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/units.h"
#include "profile/model/collections.h"
#include "profile/model/foreign_figures.h"

namespace allocprof::profile {
namespace {

// Says each sentence once, however many processes it is true of.
class Remarks {
 public:
  void add(const std::string& sentence, const wire::Image& image) {
    auto& images = images_[sentence];
    if (images.empty() || images.back()->pid() != image.pid()) images.push_back(&image);
  }

  void append_to(google::protobuf::RepeatedPtrField<std::string>& lines) const {
    // With more than these, the warnings of a whole machine would push its figures off the screen.
    constexpr size_t kMaxSentences = 12;
    constexpr size_t kMaxNames = 2;
    size_t said = 0;
    for (const auto& [sentence, images] : images_) {
      if (said++ == kMaxSentences) {
        lines.Add(fmt::format("{} more remarks; choose a process with --pid to see its own",
                              images_.size() - kMaxSentences));
        return;
      }
      std::string who;
      for (size_t i = 0; i < std::min(images.size(), kMaxNames); ++i) {
        who += fmt::format("{}{} ({})", i ? ", " : "", images[i]->comm(), images[i]->pid());
      }
      if (images.size() > kMaxNames) who += fmt::format(" and {} more", images.size() - kMaxNames);
      lines.Add(fmt::format("{}: {}", who, sentence));
    }
  }

 private:
  std::map<std::string, std::vector<const wire::Image*>> images_;
};

void add_health(const wire::Health& health, wire::Summary& summary) {
  summary.set_lost_events(std::max(summary.lost_events(), health.lost_events()));
  if (summary.lost_events() > 0) {
    std::vector<std::string> reasons;
    for (const auto& [reason, count] : health.losses()) {
      if (count > 0) reasons.push_back(fmt::format("{}: {}", reason, count));
    }
    std::ranges::sort(reasons);
    summary.add_warnings(fmt::format(
        "{} events were lost{}, so figures may be off; a larger --sample sends fewer", summary.lost_events(),
        reasons.empty() ? "" : fmt::format(" ({})", fmt::join(reasons, ", "))));
  }
  if (health.live_table_threshold_bytes() > 0) {
    summary.add_warnings(
        fmt::format("the table of live blocks filled, so live figures under {} a block are estimates",
                    format_size(static_cast<double>(health.live_table_threshold_bytes()))));
  }
  for (const std::string& warning : health.warnings()) summary.add_warnings(warning);
}

void add_process(const wire::Image& image, wire::Summary& summary) {
  summary.set_processes(summary.processes() + 1);
  if (image.allocators().empty()) summary.set_uncovered(summary.uncovered() + 1);
  if (image.end() != wire::Image::RUNNING) return;
  summary.set_running(summary.running() + 1);
  summary.set_rss_bytes(summary.rss_bytes() + image.rss_bytes());
  summary.set_overhead_percent(summary.overhead_percent() + image.overhead_percent());
}

// If the selection has one root process, returns its latest image.
const wire::Image* find_subject(const Scope& scope) {
  const wire::Image* subject = nullptr;
  for (const wire::Image* image : scope.images()) {
    const Scope::Member& parent = scope.member(image->parent());
    if (!parent.image || !parent.selected) {
      if (subject) return nullptr;
      subject = image;
    } else if (parent.image == subject && image->origin() == wire::Image::EXEC) {
      subject = image;
    }
  }
  return subject;
}

std::string reason_for_windows(const wire::Image& image) {
  if (!image.why_windows().empty()) return image.why_windows();
  return "It was not probed all of the time; under --max-overhead off it would be.";
}

// These warnings come first and are counted apart, since they change what every figure means.
void add_windows(const Scope& scope, wire::Summary& summary) {
  Remarks live, totals;
  WindowEffects all;
  std::set<std::string> allocators;
  for (const wire::Image* image : scope.images()) {
    const WindowEffects& effects = scope.member(image->id()).windows;
    all |= effects;
    if (effects.scaled && image->coverage() > 0)
      summary.set_coverage(std::min(summary.coverage(), image->coverage()));
    if (effects.has_unknown_live) {
      live.add(unknown_live_warning(*image), *image);
      const auto& unknown = effects.has_known_live ? image->unknown_live_allocators() : image->allocators();
      allocators.insert(unknown.begin(), unknown.end());
    }
    if (!effects.lower_bound && !effects.scaled) continue;
    const std::string sentence =
        effects.lower_bound ? "its allocated totals are lower bounds, as calls between windows are not seen"
                            : "its allocated totals are estimates, scaled up from the windows";
    totals.add(effects.has_unknown_live ? sentence : sentence + ". " + reason_for_windows(*image), *image);
  }
  live.append_to(*summary.mutable_warnings());
  totals.append_to(*summary.mutable_warnings());
  summary.set_live_heap(all.is_live_unknown()  ? wire::Summary::UNKNOWN
                        : all.has_unknown_live ? wire::Summary::PARTLY_UNKNOWN
                                               : wire::Summary::KNOWN);
  summary.mutable_unknown_live_allocators()->Add(allocators.begin(), allocators.end());
  summary.set_totals_are_lower_bounds(all.lower_bound);
}

// One note covers all processes, since each pause has another length and a pre-fork server has many.
void add_gate_pauses(const Scope& scope, wire::Summary& summary) {
  std::set<uint32_t> pids;
  const wire::Image* longest = nullptr;
  for (const wire::Image* image : scope.images()) {
    if (!(image->gate_pause_seconds() > 0)) continue;
    pids.insert(image->pid());
    if (!longest || image->gate_pause_seconds() > longest->gate_pause_seconds()) longest = image;
  }
  if (!longest) return;
  summary.add_notes(fmt::format("the gate paused {} for at most {:.2f} ms; --no-fast places none",
                                pids.size() == 1 ? fmt::format("{} ({})", longest->comm(), longest->pid())
                                                 : fmt::format("{} processes", pids.size()),
                                longest->gate_pause_seconds() * 1e3));
}

// Returns whether every call of the images was recorded.
bool add_images(const Scope& scope, wire::Summary& summary) {
  Remarks warnings;
  Remarks notes;
  bool complete = true;
  google::protobuf::RepeatedPtrField<wire::Collections> collections;
  for (const wire::Image* image : scope.images()) {
    const Scope::Member& member = scope.member(image->id());
    const auto warn = [&](const std::string& sentence) {
      warnings.add(sentence, *image);
      complete = false;
    };
    if (image->end() != wire::Image::EXECUTED) {
      add_process(*image, summary);
      if (member.holds)
        summary.set_before_attach_bytes(summary.before_attach_bytes() + image->before_attach_bytes());
      if (image->allocators().empty()) warn("no allocator is covered, so its allocations are not seen");
    }
    if (member.unseen.interval > 0) complete = false;
    if (image->has_uncovered_heap()) summary.set_has_uncovered_heap(true);
    if (image->end() == wire::Image::DETACHED && member.holds) {
      summary.set_detached(summary.detached() + 1);
      notes.add("it ran on after recording stopped; its figures are those of that moment", *image);
    }
    const WindowEffects& windows = member.windows;
    if (windows.scaled || windows.lower_bound || windows.has_unknown_live) complete = false;
    for (const wire::Collections& more : image->collections()) add_collections(collections, more);
    for (const std::string& gap : image->gaps()) warn(gap);
    for (const std::string& note : image->notes()) notes.add(note, *image);
    summary.set_sample_bytes(std::max(summary.sample_bytes(), image->sample_bytes()));
    summary.set_lost_events(summary.lost_events() + image->lost_events());
  }
  warnings.append_to(*summary.mutable_warnings());
  for (const wire::Collections& sum : collections) summary.add_notes(collections_text(sum));
  notes.append_to(*summary.mutable_notes());
  return complete;
}

// A profile says little about a process that had grown before the attach.
std::string pointer_to_inspect(const Scope& scope) {
  uint64_t most_bytes = 16 << 20;  // Any process starts with a few megabytes.
  std::string pointer;
  for (const wire::Image* image : scope.images()) {
    const uint64_t bytes = image->before_attach_bytes();
    if (image->end() != wire::Image::RUNNING || bytes <= most_bytes || bytes * 2 <= image->rss_bytes())
      continue;
    most_bytes = bytes;
    pointer = fmt::format("; 'allocprof inspect --pid {}' shows what it is", image->pid());
  }
  return pointer;
}

}  // namespace

std::string unknown_live_warning(const wire::Image& image) {
  const auto& unknown = image.unknown_live_allocators();
  if (unknown.empty() && image.observation() != wire::Image::WAITING) return {};
  const bool is_part = !unknown.empty() && unknown.size() < image.allocators_size();
  return fmt::format("the live heap{} is unknown, as frees were missed. {}",
                     is_part ? fmt::format(" of {}", fmt::join(unknown, " and ")) : "",
                     reason_for_windows(image));
}

wire::Summary summarize(const Scope& scope) {
  const Profile& profile = scope.profile();
  wire::Summary summary;
  summary.set_coverage(1);
  summary.set_real_sizes(scope.has_real_sizes());
  summary.set_time_unix_nanos(profile.time_unix_nanos);
  if (profile.start_unix_nanos > 0 && profile.time_unix_nanos > profile.start_unix_nanos) {
    summary.set_elapsed_seconds(static_cast<double>(profile.time_unix_nanos - profile.start_unix_nanos) /
                                1e9);
  }
  if (scope.is_whole()) summary.set_sample_bytes(profile.sample_bytes);
  if (const wire::Image* subject = find_subject(scope)) *summary.mutable_subject() = *subject;
  add_windows(scope, summary);
  const bool complete = add_images(scope, summary);
  add_gate_pauses(scope, summary);
  add_health(profile.health, summary);
  if (const std::string& focus = scope.selection().focus(); !focus.empty())
    summary.add_notes(fmt::format("only the stacks that pass through '{:.200}' are counted", focus));

  bool sampled = summary.sample_bytes() > 0;
  bool has_estimated_sizes = false;
  Amount unknown, known_live;
  const bool is_partly_unknown = summary.live_heap() == wire::Summary::PARTLY_UNKNOWN;
  double ended_bytes = 0;
  for (const Sample& sample : profile.samples) {
    const Scope::Share share = scope.share(sample);
    sampled |= share.allocator && sample.allocated.variance > 0;
    has_estimated_sizes |= (share.allocator || share.holder) && scope.is_size_estimated(sample);
    if (!share.holder) continue;
    sampled |= sample.live.variance > 0;
    unknown += sample.unknown;
    if (is_partly_unknown && !scope.window_effects(*share.holder, sample).has_unknown_live)
      known_live += scope.sized(sample, sample.live);
    if (sample.ended || !share.holder->running()) ended_bytes += sample.live.bytes;
  }
  if (is_partly_unknown) *summary.mutable_known_live() = to_figure(known_live);
  if (unknown.objects > 0) {
    summary.add_warnings(
        fmt::format("{} in {} blocks is unknown and not counted as live: their frees may have been missed",
                    format_size(unknown.bytes), format_count(unknown.objects)));
  }
  if (has_estimated_sizes)
    summary.add_notes("the real sizes of some blocks are estimates; --by type sets them apart");
  if (summary.before_attach_bytes() > 0) {
    summary.add_notes(fmt::format("up to {} was allocated before the attach, and has no stacks{}",
                                  format_size(static_cast<double>(summary.before_attach_bytes())),
                                  pointer_to_inspect(scope)));
  }
  if (ended_bytes > 0 && summary.running() > 0) {
    summary.add_notes(fmt::format("{} of the live bytes is what ended processes held at their exit or exec",
                                  format_size(ended_bytes)));
  }
  summary.set_exact(complete && !sampled && !has_estimated_sizes && unknown.objects == 0 &&
                    summary.lost_events() == 0 && profile.health.live_table_threshold_bytes() == 0);
  describe_foreign_figures(profile, summary);
  return summary;
}

}  // namespace allocprof::profile
