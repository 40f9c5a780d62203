#include "daemon/capture/attacher.h"

#include <atomic>

#include "base/clock.h"
#include "daemon/capture/attach_calls.h"
#include "daemon/capture/features.h"

namespace allocprof::capture {
namespace {

Result<> keep(Result<Fd> descriptor, std::vector<Fd>& descriptors) {
  if (!descriptor) return fail(descriptor.error());
  descriptors.push_back(std::move(*descriptor));
  return {};
}

perf_event_attr tracefs_event(uint64_t id) {
  return {.type = PERF_TYPE_TRACEPOINT, .size = sizeof(perf_event_attr), .config = id};
}

// Closes each descriptor on a thread of its own, and lets go of `needs` after the last.
void close_later(Background& background, std::vector<Fd> descriptors,
                 const std::shared_ptr<const void>& needs) {
  constexpr size_t kMaxJobs = 16;
  std::vector<std::shared_ptr<ProbeHandles>> shares(std::min(descriptors.size(), kMaxJobs));
  for (auto& share : shares) share = std::make_shared<ProbeHandles>(ProbeHandles{needs, {}});
  for (size_t at = 0; at < descriptors.size(); at++) {
    shares[at % shares.size()]->descriptors.push_back(std::move(descriptors[at]));
  }
  for (auto& share : shares) background.run([held = std::move(share)] {});
}

}  // namespace

std::string_view name_of(Mechanism mechanism) {
  switch (mechanism) {
    case Mechanism::kSessions:
      return "sessions";
    case Mechanism::kInherit:
      return "inherit";
    case Mechanism::kPerf:
      return "perf";
    case Mechanism::kEverywhere:
      break;
  }
  return "everywhere";
}

// A probe set made known to the kernel programs, for one mechanism.
struct Attacher::Prepared {
  Prepared(Programs& kernel, std::shared_ptr<const ProbeSet> probes)
      : programs(kernel), set(std::move(probes)) {}
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;
  ~Prepared() {
    for (const Tracefs::Event& event : events) tracefs->remove(event.name);
    for (const auto& [key, collector] : keys)
      collector ? collector->remove_probe(key) : programs.remove_probe(key);
  }

  Programs& programs;
  std::shared_ptr<const ProbeSet> set;
  std::vector<Group> groups;
  std::vector<std::pair<uint64_t, std::shared_ptr<CollectorPrograms>>> keys;
  uint64_t used_at = 0;
  std::atomic<bool> sweep_is_due = false;

  // For kInherit. A program on an inherited event would be detached when the first child exits, so the
  // programs sit on events of the anchor, from where they run for every hit.
  std::shared_ptr<Tracefs> tracefs;
  std::vector<Tracefs::Event> events;
  std::vector<Fd> program_links;
};

Attacher::Attacher(Programs& programs, const Anchor& anchor, Background& background, bool use_sessions)
    : programs_(programs),
      anchor_(anchor),
      background_(background),
      use_sessions_(use_sessions && programs.has_sessions()),
      events_stay_put_(inherited_events_stay_put()) {
  auto tracefs = Tracefs::open();
  if (tracefs) {
    tracefs_ = *tracefs;
  } else {
    tracefs_problem_ = tracefs.error().message;
  }
}

std::shared_ptr<ProbeHandles> Attacher::new_handles() {
  return {new ProbeHandles, [&background = background_](ProbeHandles* released) {
            const std::unique_ptr<ProbeHandles> handles(released);
            close_later(background, std::move(handles->descriptors), handles->needs);
          }};
}

Result<> Attacher::define_events(Prepared& prepared, const std::vector<uint64_t>& offsets, bool at_return,
                                 int program, uint64_t cookie) {
  if (offsets.empty()) return {};
  if (!tracefs_) return fail(tracefs_problem_);
  prepared.tracefs = tracefs_;
  const auto lock = tracefs_->lock();
  auto event =
      tracefs_->define(prepared.set->file->fd(), offsets, prepared.set->semaphores(offsets), at_return);
  if (!event) return fail(event.error());
  prepared.events.push_back(*event);
  const auto holder = open_perf_event(tracefs_event(event->id), static_cast<int>(anchor_.pid()), -1);
  if (!holder) return fail(holder.error());
  return keep(link_perf_event(program, *holder, cookie), prepared.program_links);
}

Result<std::shared_ptr<Attacher::Prepared>> Attacher::prepare(const std::shared_ptr<const ProbeSet>& set,
                                                              Mechanism mechanism) {
  if (const auto known = prepared_.find({set.get(), mechanism}); known != prepared_.end())
    return known->second;
  auto prepared = std::make_shared<Prepared>(programs_, set);
  const auto give_up = [&](const Error& error) {
    close_later(background_, std::move(prepared->program_links), prepared);
    return fail(error);
  };
  std::map<int, std::vector<uint64_t>> returning;  // By program.
  for (const std::vector<Probe>& probes : group_by_cookie(set->probes)) {
    const auto& collector = probes.front().collector;
    Group& group = prepared->groups.emplace_back(
        Group{++last_cookie_, collector ? collector->probe_programs() : programs_.probe_programs()});
    for (Probe probe : probes) {
      probe.meaning.route = probe.for_collector.route = static_cast<uint8_t>(mechanism);
      const uint64_t key = ap_probe_key(group.cookie, probe.file_offset);
      prepared->keys.emplace_back(key, collector);
      const auto added = collector ? collector->add_probe(key, probe.for_collector)
                                   : programs_.add_probe(key, probe.meaning);
      if (!added) return give_up(added.error());
      group.all.push_back(probe.file_offset);
      (probe.awaits_return() ? group.returning : group.entry_only).push_back(probe.file_offset);
    }
    if (mechanism != Mechanism::kInherit) continue;
    std::ranges::copy(group.returning, std::back_inserter(returning[group.programs.exit]));
    if (auto defined = define_events(*prepared, group.all, false, group.programs.entry, group.cookie);
        !defined)
      return give_up(defined.error());
  }
  for (const auto& [program, offsets] : returning) {
    if (auto defined = define_events(*prepared, offsets, true, program, 0); !defined)
      return give_up(defined.error());
  }
  prepared_[{set.get(), mechanism}] = prepared;
  return prepared;
}

// In each mechanism frees are probed first, so that no block is seen to be allocated and not to be freed.
Result<> Attacher::attach_links(const Prepared& prepared, Pid pid, ProbeHandles& handles) {
  const std::string path = path_of_descriptor(prepared.set->file->fd());
  for (const bool session : {false, true}) {
    for (const Group& group : prepared.groups) {
      const std::vector<uint64_t>& offsets = session ? group.returning : group.entry_only;
      if (offsets.empty()) continue;
      auto link = link_uprobes(session ? group.programs.session : group.programs.linked_entry,
                               session ? kUprobeSession : kUprobeMulti, path, offsets, group.cookie, pid,
                               prepared.set->semaphores(offsets));
      if (auto kept = keep(std::move(link), handles.descriptors); !kept) return kept;
    }
  }
  return {};
}

Result<> Attacher::attach_perf(const Prepared& prepared, Pid thread, ProbeHandles& handles) {
  const std::string path = path_of_descriptor(prepared.set->file->fd());
  for (const bool at_return : {false, true}) {
    for (const Group& group : prepared.groups) {
      const int program = at_return ? group.programs.exit : group.programs.entry;
      for (const uint64_t offset : at_return ? group.returning : group.all) {
        auto link = link_perf_uprobe(program, path, offset, at_return, group.cookie, thread,
                                     prepared.set->semaphores({offset})[0]);
        if (auto kept = keep(std::move(link), handles.descriptors); !kept) return kept;
      }
    }
  }
  return {};
}

Result<> Attacher::attach_inherited(const Prepared& prepared, Pid thread, bool children,
                                    ProbeHandles& handles) const {
  for (const Tracefs::Event& event : prepared.events) {
    perf_event_attr attributes = tracefs_event(event.id);
    attributes.inherit = 1;
    attributes.inherit_thread = !children;
    if (events_stay_put_) attributes.sample_type = kUnswappableSampleType;
    if (auto kept = keep(open_perf_event(attributes, static_cast<int>(thread), -1), handles.descriptors);
        !kept)
      return kept;
  }
  if (events_stay_put_) return {};
  // With one event that is not inherited, a thread's events are no twin of its children's, and are not
  // swapped.
  return keep(open_perf_event(dummy_event(), static_cast<int>(thread), -1), handles.descriptors);
}

Result<> Attacher::attach(const std::shared_ptr<const ProbeSet>& set, Mechanism mechanism, Pid task,
                          bool children, ProbeHandles& handles) {
  const auto prepared = prepare(set, mechanism);
  if (!prepared) return fail(prepared.error());
  (*prepared)->used_at = monotonic_nanos();
  handles.needs = *prepared;
  switch (mechanism) {
    case Mechanism::kSessions:
      return attach_links(**prepared, task, handles);
    case Mechanism::kInherit:
      return attach_inherited(**prepared, task, children, handles);
    case Mechanism::kPerf:
      return attach_perf(**prepared, task, handles);
    case Mechanism::kEverywhere:
      break;
  }
  return use_sessions_ ? attach_links(**prepared, 0, handles) : attach_perf(**prepared, 0, handles);
}

void Attacher::sweep_breakpoints(const std::shared_ptr<const ProbeSet>& set) {
  const auto known = prepared_.find({set.get(), Mechanism::kSessions});
  if (known == prepared_.end() || known->second->sweep_is_due.exchange(true)) return;
  // Whenever a link closes, the kernel checks every process's breakpoints against the links that remain.
  background_.run(
      [prepared = known->second, program = programs_.linked_entry_program(), anchor = anchor_.pid()] {
        std::vector<uint64_t> offsets;
        for (const Probe& probe : prepared->set->probes) offsets.push_back(probe.file_offset);
        const auto link = link_uprobes(program, kUprobeMulti, path_of_descriptor(prepared->set->file->fd()),
                                       offsets, 0, anchor, prepared->set->semaphores(offsets));
        prepared->sweep_is_due = false;
      });
}

void Attacher::release_unused(bool all) {
  constexpr uint64_t kKeptFor = 10 * kSecond;
  const uint64_t now = monotonic_nanos();
  std::erase_if(prepared_, [&](const auto& entry) {
    const std::shared_ptr<Prepared>& prepared = entry.second;
    if (!all && (prepared.use_count() > 1 || now - prepared->used_at < kKeptFor)) return false;
    close_later(background_, std::move(prepared->program_links), prepared);
    return true;
  });
}

}  // namespace allocprof::capture
