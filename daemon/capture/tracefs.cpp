#include "daemon/capture/tracefs.h"

#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/random.h>

#include <set>
#include <sstream>

#include "base/files.h"
#include "daemon/capture/attach_calls.h"

namespace allocprof::capture {
namespace {

constexpr std::string_view kGroupPrefix = "allocprof_";

// A mount that is attached nowhere, and so is seen by no one else.
Fd mount_detached() {
  const Fd context(fsopen("tracefs", FSOPEN_CLOEXEC));
  if (!context || fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) return {};
  return Fd(fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
}

}  // namespace

Result<std::shared_ptr<Tracefs>> Tracefs::open() {
  auto tracefs = std::make_shared<Tracefs>();
  tracefs->root_ = mount_detached();
  if (!tracefs->root_) tracefs->root_ = open_file("/sys/kernel/tracing", O_PATH | O_DIRECTORY).value_or(Fd());
  if (auto events = tracefs->open_entry("uprobe_events", O_WRONLY | O_APPEND); !events)
    return fail(events.error());
  // A pid alone is not unique among daemons in several namespaces.
  uint32_t salt = 0;
  if (getrandom(&salt, sizeof salt, GRND_INSECURE) < 0) return fail_errno("cannot get random bytes");
  tracefs->group_ = fmt::format("{}{}_{:08x}", kGroupPrefix, getpid(), salt);
  tracefs->sweep();
  return tracefs;
}

Result<Fd> Tracefs::open_entry(const std::string& path, int flags) const {
  Fd file(openat(root_.get(), path.c_str(), flags | O_CLOEXEC));
  if (const int code = errno; !file) return fail_errno("cannot open " + path + " in tracefs", code);
  return file;
}

Result<Fd> Tracefs::lock() const {
  auto events = open_entry("uprobe_events", O_RDONLY);
  if (events) flock(events->get(), LOCK_SH);
  return events;
}

Result<> Tracefs::command(const std::string& lines) const {
  // Never O_TRUNC, which deletes everyone's events.
  const auto events = open_entry("uprobe_events", O_WRONLY | O_APPEND);
  if (!events) return fail(events.error());
  return write_all(events->get(), lines);
}

Result<Tracefs::Event> Tracefs::define(int file, const std::vector<uint64_t>& offsets,
                                       const std::vector<uint64_t>& semaphores, bool at_return) {
  const std::string name = fmt::format("{}/probes{}", group_, ++last_event_);
  std::string lines;
  for (size_t i = 0; i < offsets.size(); i++) {
    const std::string semaphore = semaphores[i] != 0 ? fmt::format("({:#x})", semaphores[i]) : "";
    lines += fmt::format("{}:{} {}:{:#x}{}\n", at_return ? 'r' : 'p', name, path_of_descriptor(file),
                         offsets[i], semaphore);
  }
  const auto id = command(lines)
                      .and_then([&] { return open_entry("events/" + name + "/id", O_RDONLY); })
                      .and_then([](const Fd& entry) { return read_all(entry.get(), 64); });
  if (id) return Event{name, std::stoull(*id)};
  remove(name);
  return fail_errno("cannot define a uprobe event", id.error().code);
}

// The kernel refuses while the event is in use.
void Tracefs::remove(const std::string& name) const { (void)command("-:" + name + "\n"); }

void Tracefs::sweep() const {
  const auto events = open_entry("uprobe_events", O_RDONLY);
  if (!events || flock(events->get(), LOCK_EX | LOCK_NB) != 0) return;
  std::istringstream lines(read_all(events->get(), size_t{16} << 20).value_or(""));
  std::set<std::string> names;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(kGroupPrefix) == 2) names.insert(line.substr(2, line.find(' ') - 2));
  }
  for (const std::string& name : names) remove(name);
}

}  // namespace allocprof::capture
