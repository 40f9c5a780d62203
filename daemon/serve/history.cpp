#include "daemon/serve/history.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/units.h"
#include "profile/formats/profile_file.h"
#include "profile/views/moment.h"
#include "profile/views/tally.h"

namespace allocprof::serve {

History::History(Backend& backend, int oom_kills, Warn warn)
    : backend_(backend), oom_kills_(oom_kills), warn_(std::move(warn)), stop_(eventfd(0, EFD_CLOEXEC)) {}

Result<std::unique_ptr<History>> History::start(const HistoryOptions& options, Backend& backend,
                                                int oom_kills, Warn warn) {
  std::unique_ptr<History> history(new History(backend, oom_kills, std::move(warn)));
  history->can_be_asked_ = options.can_be_asked;
  if (!options.folder.empty()) {
    auto folder = SnapshotFolder::open(options.folder, options.retention);
    if (!folder) return fail(folder.error());
    history->folder_ = std::move(*folder);
  }
  history->thread_ = std::thread(&History::run, history.get(), options.interval_seconds);
  return history;
}

History::~History() {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
}

void History::run(double interval_seconds) {
  const auto interval = static_cast<uint64_t>(interval_seconds * 1e9);
  uint64_t next = monotonic_nanos() + interval;
  for (bool stopping = false; !stopping;) {
    std::array<pollfd, 2> sources{{{stop_.get(), POLLIN, 0}, {oom_kills_, POLLIN, 0}}};
    const uint64_t wait = next - std::min(next, monotonic_nanos());
    const timespec timeout{static_cast<time_t>(wait / kSecond), static_cast<long>(wait % kSecond)};
    ppoll(sources.data(), sources.size(), folder_ ? &timeout : nullptr, nullptr);
    stopping = sources[0].revents != 0;
    save_oom_kills();
    const uint64_t start = monotonic_nanos();
    if (!folder_ || (start < next && !stopping)) continue;
    take_snapshot();
    // Snapshots take at most a tenth of the time, however large they get.
    next = start + std::max(interval, 10 * (monotonic_nanos() - start));
  }
}

void History::take_snapshot() {
  const auto status = backend_.status();
  // An image that has run since the last snapshot either still does, or has ended since.
  if (!status || (status->processes().empty() && status->ended_images() == saved_ends_)) return;
  SavedProfile name;
  auto turn = backend_.wait_for_export_turn();
  const auto contents = backend_.profile({}).and_then([&](const profile::Profile& profile) {
    name.unix_nanos = profile.time_unix_nanos;
    return profile::encode_pprof(profile);
  });
  turn.unlock();
  const auto saved = contents ? folder_->save(name, *contents) : fail(contents.error());
  if (saved) saved_ends_ = status->ended_images();
  if (std::exchange(is_failing_, !saved) == is_failing_) return;
  warn_(saved ? "snapshots are being saved again" : "snapshots are being lost: " + saved.error().message);
}

void History::save_oom_kills() {
  const std::scoped_lock lock(kills_mutex_);
  eventfd_t kills = 0;
  if (eventfd_read(oom_kills_, &kills) != 0) return;
  const auto profile = backend_.profile({.images = {.oom_killed = true}});
  if (!profile) return warn_("cannot save the profile of an OOM kill: " + profile.error().message);
  std::set<uint32_t> killed;
  for (const wire::Image& image : profile->images) {
    if (!image.oom_killed()) continue;
    killed.insert(image.id());
    if (!saved_kills_.contains(image.id())) save_oom_kill(*profile, image);
  }
  saved_kills_ = std::move(killed);
}

void History::save_oom_kill(const profile::Profile& profile, const wire::Image& image) {
  wire::Selection selection;
  selection.add_images(image.id());
  const profile::Scope scope = *profile::Scope::create(profile, selection);
  profile::SiteFinder sites(profile);
  const profile::Tally sums = profile::tally(scope, {}, sites);
  std::string text = fmt::format("{} ({}) was OOM-killed", image.comm(), image.pid());
  const bool is_known = !sums.total.windows.has_unknown_live;
  text += is_known ? " holding " + format_size(sums.total.live.bytes) : ", and its live heap is unknown";
  if (is_known && sums.total.live.bytes > 0) {
    const auto& most =
        *std::ranges::max_element(sums.groups, {}, [](auto& group) { return group.live.bytes; });
    text += fmt::format(", {} of it from {:.200}", format_size(most.live.bytes),
                        sites.site(most.sample->stack).function());
  }
  if (!can_be_asked_) return warn_(text);
  auto contents = profile::encode_pprof(scope);
  if (!contents) return warn_(text + "; " + contents.error().message);
  const SavedProfile saved{image.end_unix_nanos(), image.pid()};
  const auto written = folder_ ? folder_->save(saved, *contents) : fail("there is no --state-dir");
  warn_(fmt::format(
      "{}; see 'allocprof top --at oom' ({})", text,
      written ? "saved as " + folder_->path_of(saved) : "kept in memory alone: " + written.error().message));
  if (written) return;
  // The machine is short of memory, so few are kept there.
  constexpr size_t kMaxUnwritten = 8;
  unwritten_.emplace_back(saved, std::move(*contents));
  if (unwritten_.size() > kMaxUnwritten) unwritten_.pop_front();
}

Result<History::SharedProfile> History::load(const SavedProfile& saved) {
  const std::scoped_lock lock(loaded_mutex_);
  if (SharedProfile known = loaded_.lock(); known && loaded_name_ == saved.name()) return known;
  auto profile = profile::read_profile(folder_->path_of(saved));
  if (!profile) return fail(profile.error());
  auto shared = std::make_shared<const profile::Profile>(std::move(*profile));
  loaded_name_ = saved.name();
  loaded_ = shared;
  return shared;
}

Result<History::SharedProfile> History::snapshot_at(int64_t unix_nanos) {
  if (!folder_) return fail("this daemon keeps no history; start allocprofd with --state-dir DIR");
  std::vector<SavedProfile> saved = folder_->list();
  std::erase_if(saved, [](const SavedProfile& one) { return one.oom_pid != 0; });
  std::optional<Error> trouble;
  for (auto one = saved.rbegin(); one != saved.rend(); ++one) {
    if (one->unix_nanos > unix_nanos) continue;
    auto profile = load(*one);
    if (profile) return profile;
    if (!trouble) trouble = profile.error();
  }
  if (trouble) return fail(*trouble);
  if (saved.empty()) return fail("no snapshot has been saved yet; one comes with each --snapshot-interval");
  return fail(fmt::format("history begins at {}, after {}; give a later time",
                          profile::format_clock_time(saved[0].unix_nanos),
                          profile::format_clock_time(unix_nanos)));
}

Result<History::SharedProfile> History::oom_kill_of(const wire::Selection& subject, const Caller& caller) {
  // Asking for the status makes the backend read every event so far, a kill among them.
  if (const auto status = backend_.status(); !status) return fail(status.error());
  save_oom_kills();
  const auto is_wanted = [&](const SavedProfile& one) {
    const bool is_named =
        std::ranges::count(subject.pids(), one.oom_pid) + std::ranges::count(subject.trees(), one.oom_pid) >
        0;
    return one.oom_pid != 0 && (is_named || subject.pids_size() + subject.trees_size() == 0);
  };
  // Each kill comes with its contents if it is in no file.
  std::vector<std::pair<SavedProfile, std::string>> kills;
  for (const SavedProfile& one : folder_ ? folder_->list() : std::vector<SavedProfile>()) {
    if (is_wanted(one)) kills.emplace_back(one, "");
  }
  {
    const std::scoped_lock lock(kills_mutex_);
    for (const auto& kill : unwritten_) {
      if (is_wanted(kill.first)) kills.push_back(kill);
    }
  }
  std::ranges::sort(kills, std::greater(), [](const auto& kill) { return kill.first.unix_nanos; });
  const auto share = [](profile::Profile profile) {
    return std::make_shared<const profile::Profile>(std::move(profile));
  };
  for (const auto& [saved, contents] : kills) {
    auto profile = contents.empty() ? load(saved) : profile::decode_pprof(contents).map(share);
    if (caller.sees_all ||
        (profile && std::ranges::count((*profile)->images, caller.uid, &wire::Image::owner) > 0))
      return profile;
  }
  return fail("no such OOM kill is on record; 'allocprof tree' shows how each process ended");
}

Result<History::SharedProfile> History::at(const wire::Moment& moment, const Caller& caller) {
  return moment.kind() == wire::Moment::OOM ? oom_kill_of(moment.subject(), caller)
                                            : snapshot_at(moment.unix_nanos());
}

}  // namespace allocprof::serve
