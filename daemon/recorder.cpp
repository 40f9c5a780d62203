#include "daemon/recorder.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "daemon/event_loop.h"
#include "daemon/inspect/explain.h"
#include "daemon/own_memory.h"
#include "daemon/select/settings.h"
#include "daemon/snapshot/image_choice.h"
#include "daemon/snapshot/image_message.h"
#include "daemon/snapshot/profile_builder.h"
#include "profile/model/summary.h"

namespace allocprof {
namespace {

using capture::Mechanism;

Result<std::optional<Mechanism>> forced_mechanism(const std::string& name,
                                                  const capture::Attacher& attacher) {
  if (name == "auto") return std::nullopt;
  if (name == "perf") return Mechanism::kPerf;
  if (name == "sessions") {
    if (attacher.can_use_sessions()) return Mechanism::kSessions;
    return fail("this kernel has no uprobe sessions (Linux 6.13); leave out --mechanism");
  }
  if (attacher.can_inherit()) return Mechanism::kInherit;
  return fail(attacher.why_no_inherit() + "; leave out --mechanism");
}

// A process can stop being dumpable, or change its user or its title, without any event.
template <class ImageList>
void note_present_state(ImageList& images) {
  for (wire::Image& image : images) {
    if (image.end() != wire::Image::RUNNING) continue;
    if (const auto status = process::read_status(image.pid())) image.set_rss_bytes(status->rss_bytes);
    if (std::string title = read_title(image.pid()); !title.empty()) image.set_command_line(std::move(title));
    if (image.owner() != 0 && process::read_owner(image.pid()).value_or(image.owner()) != image.owner())
      image.clear_owner();
  }
}

bool is_shown(const process::Image& image) {
  return image.end != process::Image::End::kRunning || !image.is_hidden();
}

process::ImageId shown_parent(const ingest::Images& images, const process::Image& image) {
  const process::ImageId parent = images.parent_of(image);
  return parent != 0 && is_shown(*images.all().at(parent)) ? parent : 0;
}

// `count` is how many running images the query may be about.
wire::Image describe(Pipeline& pipeline, process::Image& image, size_t count) {
  // The ring waits meanwhile, so the growth of more than these is as the last round found it.
  constexpr size_t kMostFreshLooks = 64;
  if (count <= kMostFreshLooks) pipeline.growth.look_at(image);
  if (image.end == process::Image::End::kRunning) pipeline.observer.describe(image);
  return to_message(image, shown_parent(pipeline.images, image));
}

ImageChoice choose_images(const ingest::Images& images, const serve::ProfileNeeds& needs) {
  std::vector<ImageLink> links;
  links.reserve(images.all().size());
  for (const auto& [id, image] : images.all()) {
    if (is_shown(*image)) links.push_back({id, shown_parent(images, *image), image->pid, image->oom_killed});
  }
  return {links, needs.images, needs.peaks};
}

// This is the part of a query that runs on the event thread. It shares the large tables and copies none.
RecorderSnapshot take_snapshot(Pipeline& pipeline, const ImageChoice& choice, int64_t started_at) {
  std::vector<wire::Image> images;
  images.reserve(choice.listed().size());
  for (const process::ImageId id : choice.listed())
    images.push_back(describe(pipeline, *pipeline.images.all().at(id),
                              std::min(choice.listed().size(), pipeline.images.running().size())));
  pipeline.stacks.flush();
  return {.ledger = choice.take_blocks(pipeline.ledger),
          .stacks = pipeline.stacks.nodes(),
          .images = std::move(images),
          .allocators = pipeline.registry.names(),
          .types = pipeline.reader.collectors().types(),
          .health = pipeline.health(),
          .start_unix_nanos = started_at,
          .time_unix_nanos = to_unix_nanos(monotonic_nanos()),
          .is_partial = choice.is_partial()};
}

wire::Status take_status(Pipeline& pipeline, int64_t started_at) {
  wire::Status status;
  for (const auto& [id, image] : pipeline.images.all()) {
    if (image->end != process::Image::End::kRunning || !is_shown(*image)) continue;
    wire::Image& process = *status.add_processes() =
        describe(pipeline, *image, pipeline.images.running().size());
    // A profile's views have one note for the pauses of all its processes.
    if (const double pause = process.gate_pause_seconds(); pause > 0)
      process.add_notes(fmt::format("Placing the gate paused it for {:.2f} ms.", pause * 1e3));
  }
  std::set<std::string_view> mechanisms;
  for (const Mechanism mechanism : pipeline.observer.mechanisms()) mechanisms.insert(name_of(mechanism));
  status.set_mechanism(fmt::format("{}", fmt::join(mechanisms, ", ")));
  status.set_version(ALLOCPROF_VERSION);
  status.set_daemon_pid(getpid());
  status.set_start_unix_nanos(started_at);
  status.set_ended_images(pipeline.images.ends());
  *status.mutable_health() = pipeline.health();
  *status.mutable_targets() = pipeline.selection.current();
  return status;
}

// Waits for the change to take effect or, if it was refused, to be undone.
Result<wire::AttachReply> finish(EventLoop& loop, const Result<select::Selection::Change>& change,
                                 bool repeats_announcements) {
  select::Selection& selection = loop.pipeline().selection;
  return loop.mailbox().call(
      [&] {
        return change.map([&](const auto& made) { return selection.finish(made, repeats_announcements); });
      },
      [&] { return change ? selection.is_settled(*change) : selection.is_settled({}); });
}

}  // namespace

Result<std::unique_ptr<Recorder>> Recorder::start(const RecorderOptions& options) {
  unmap_large_blocks_when_freed();
  auto kernel = capture::Kernel::open(options.ring_bytes, options.mechanism != "perf");
  if (!kernel) return fail(kernel.error());
  const auto forced = forced_mechanism(options.mechanism, (*kernel)->attacher());
  if (!forced) return fail(forced.error());
  std::unique_ptr<Recorder> recorder(new Recorder());
  recorder->loop_ =
      std::make_unique<EventLoop>(std::move(*kernel), *forced, options,
                                  [self = recorder.get()](const std::string& line) { self->announce(line); });
  return recorder;
}

Recorder::Recorder()
    : builder_(std::make_unique<ProfileBuilder>()), started_at_(to_unix_nanos(monotonic_nanos())) {}
Recorder::~Recorder() = default;

Result<profile::Profile> Recorder::profile(const serve::ProfileNeeds& needs) {
  Pipeline& pipeline = loop_->pipeline();
  HeapStatsSnapshot stats;
  std::vector<profile::TimelinePoint> timeline;
  auto snapshot = loop_->query([&]() -> Result<RecorderSnapshot> {
    const ImageChoice choice = choose_images(pipeline.images, needs);
    RecorderSnapshot taken = take_snapshot(pipeline, choice, started_at_);
    if (needs.pages) taken.pages = pipeline.pages.snapshot(choice.take_pages(pipeline.images.pages()));
    stats = choice.take_stats(pipeline.ledger, needs.lifetimes, monotonic_nanos());
    for (const ingest::Timeline::Point& point : pipeline.timeline.points())
      timeline.push_back({point.unix_nanos, point.live_bytes, point.rss_bytes});
    return taken;
  });
  if (!snapshot) return fail(snapshot.error());
  note_present_state(snapshot->images);
  const auto built = needs.peaks || needs.lifetimes ? build_heap_stats(std::move(stats), *snapshot) : nullptr;
  profile::Profile profile = builder_->build(std::move(*snapshot), pipeline.stacks.names());
  profile.stats = built;
  profile.timeline = std::move(timeline);
  inspect::note_other_growth(profile);
  return profile;
}

Result<inspect::Records> Recorder::records_of(uint32_t named) {
  Pipeline& pipeline = loop_->pipeline();
  inspect::Records records;
  const auto pid = process::check_target(named);
  if (!pid) return fail(pid.error());
  auto snapshot = loop_->query([&]() -> Result<RecorderSnapshot> {
    serve::ProfileNeeds needs{.peaks = false, .images = {}};
    const auto& image = pipeline.images.find(*pid);
    if (image) needs.images.ids.insert(image->heap);
    const ImageChoice choice = choose_images(pipeline.images, needs);
    RecorderSnapshot taken = take_snapshot(pipeline, choice, started_at_);
    if (image) records = {image->heap, taken.ledger, choice.take_pages(pipeline.images.pages()).mapped};
    return taken;
  });
  if (!snapshot) return fail(snapshot.error());
  snapshot->ledger = {};
  records.names = builder_->build(std::move(*snapshot), pipeline.stacks.names());
  return records;
}

Result<wire::Explanation> Recorder::explain(uint32_t named) {
  const auto records = records_of(named);
  if (!records) return fail(records.error());
  auto explanation = inspect::explain(named, *records);
  const auto image = std::ranges::find(records->names.images, records->image, &wire::Image::id);
  if (explanation && image != records->names.images.end())
    explanation->set_unknown_live_warning(profile::unknown_live_warning(*image));
  return explanation;
}

Result<wire::LiveBlocks> Recorder::live_blocks(const wire::LiveBlocksRequest& request) {
  if (request.query().by() == wire::BY_TYPE) return fail("live blocks are not grouped by type");
  const uint64_t now = monotonic_nanos();
  return records_of(request.pid()).map([&](const inspect::Records& records) {
    return inspect::describe_live_blocks(records, request.query(), now);
  });
}

Result<wire::Status> Recorder::status() {
  auto status =
      loop_->query([this]() -> Result<wire::Status> { return take_status(loop_->pipeline(), started_at_); });
  if (status) note_present_state(*status->mutable_processes());
  return status;
}

Result<wire::AttachReply> Recorder::attach(const wire::AttachRequest& request) {
  wire::AttachRequest whole = request;
  {
    const std::scoped_lock lock(mutex_);
    *whole.mutable_capture() = select::with_defaults(request.capture(), capture_defaults_);
  }
  const auto change = loop_->mailbox().call([&] {
    auto made = loop_->pipeline().selection.attach(whole);
    if (made) loop_->note_targets();
    return made;
  });
  return finish(*loop_, change, true);
}

Result<wire::AttachReply> Recorder::set_rules(const std::vector<wire::AttachRequest>& rules) {
  const auto change = loop_->mailbox().call([&] {
    auto made = loop_->pipeline().selection.set_rules(rules);
    if (made && !rules.empty()) loop_->note_targets();
    return made;
  });
  return finish(*loop_, change, false);
}

Result<wire::DetachReply> Recorder::detach(const wire::DetachRequest& request) {
  Pipeline& pipeline = loop_->pipeline();
  auto reply = loop_->mailbox().call([&] { return pipeline.selection.detach(request); });
  auto finished = loop_->mailbox().call([&] { return std::move(reply); },
                                        [&] { return !pipeline.observer.has_leavers(); });
  pipeline.kernel->background().wait_for_earlier_jobs();
  return finished;
}

void Recorder::set_capture_defaults(const wire::CaptureSettings& defaults) {
  const std::scoped_lock lock(mutex_);
  capture_defaults_ = defaults;
}

void Recorder::announce(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  if (log_) return log_(line);
  unlogged_.push_back(line);
}

void Recorder::set_log(std::function<void(const std::string&)> log) {
  const std::scoped_lock lock(mutex_);
  log_ = std::move(log);
  for (const std::string& line : std::exchange(unlogged_, {})) log_(line);
}

Result<> Recorder::wait_for_a_turn() {
  return loop_->mailbox().call([] { return Result<>(); });
}

int Recorder::finished_descriptor() const { return loop_->finished_descriptor(); }
int Recorder::oom_descriptor() const { return loop_->pipeline().oom_descriptor(); }

}  // namespace allocprof
