#include "profile/model/summary.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "base/units.h"
#include "profile/model/collections.h"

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

// The only root of the selection, as the program that it last became.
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
    if (image->was_sampled()) complete = false;
    if (image->end() == wire::Image::DETACHED && member.holds) {
      summary.set_detached(summary.detached() + 1);
      notes.add("it ran on after recording stopped; its figures are those of that moment", *image);
    }
    // A process that was not probed at all has a gap that says so.
    if (member.windowed() && image->coverage() > 0) {
      summary.set_coverage(std::min(summary.coverage(), image->coverage()));
      warn("probed only part of the time, so its totals are scaled estimates; use --fast to see it all");
      if (image->collections_size() > 0)
        notes.add("--fast does not reach a collected heap; --max-overhead off sees all of it", *image);
    }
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

}  // namespace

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
  const bool complete = add_images(scope, summary);
  add_health(profile.health, summary);

  bool sampled = summary.sample_bytes() > 0;
  bool has_estimated_sizes = false;
  Amount unknown;
  double ended_bytes = 0;
  for (const Sample& sample : profile.samples) {
    const Scope::Share share = scope.share(sample);
    sampled |= share.allocator && sample.allocated.variance > 0;
    has_estimated_sizes |= (share.allocator || share.holder) && scope.is_size_estimated(sample);
    if (!share.holder) continue;
    sampled |= sample.live.variance > 0;
    unknown += sample.unknown;
    if (sample.ended || !share.holder->running()) ended_bytes += sample.live.bytes;
  }
  if (unknown.objects > 0) {
    summary.add_warnings(
        fmt::format("{} in {} blocks is unknown and not counted as live: their frees may have been missed",
                    format_size(unknown.bytes), format_count(unknown.objects)));
  }
  if (has_estimated_sizes)
    summary.add_notes(
        "the real sizes of some aligned or resized blocks are estimates; --by type sets them apart");
  if (summary.before_attach_bytes() > 0) {
    summary.add_notes(fmt::format("up to {} was allocated before the attach, and has no stacks",
                                  format_size(static_cast<double>(summary.before_attach_bytes()))));
  }
  if (ended_bytes > 0 && summary.running() > 0) {
    summary.add_notes(fmt::format("{} of the live bytes is what ended processes held at their exit or exec",
                                  format_size(ended_bytes)));
  }
  summary.set_exact(complete && !sampled && !has_estimated_sizes && unknown.objects == 0 &&
                    summary.lost_events() == 0 && profile.health.live_table_threshold_bytes() == 0);
  return summary;
}

wire::Figure to_figure(const Amount& amount, bool windowed) {
  wire::Figure figure;
  figure.set_objects(amount.objects);
  figure.set_bytes(amount.bytes);
  figure.set_waste_bytes(amount.waste);
  figure.set_error_bytes(1.96 * std::sqrt(std::max(amount.variance, 0.0)));
  // Weights so near 1 that they move no figure by a byte are not worth a mark.
  figure.set_estimated(figure.error_bytes() >= 1 || (windowed && amount.objects > 0));
  return figure;
}

}  // namespace allocprof::profile
