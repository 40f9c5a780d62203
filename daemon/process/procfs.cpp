#include "daemon/process/procfs.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <future>
#include <map>
#include <thread>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/binary/target_files.h"

namespace allocprof::process {
namespace {

// Takes a number and the one separator after it from the front of `text`.
uint64_t take_number(std::string_view& text, int base = 10) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  uint64_t number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number, base).ptr;
  text.remove_prefix(std::min<size_t>(end - text.data() + 1, text.size()));
  return number;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (const absl::string_view line : absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    lines.emplace_back(line.data(), line.size());
  }
  return lines;
}

std::optional<ProcessStatus> read_own_status(Pid thread) {
  const auto text = read_file(proc_path(thread, "status"));
  if (!text) return std::nullopt;
  return parse_status(*text);
}

bool is_32_bit(Pid thread) {
  std::array<unsigned char, EI_NIDENT> identity{};
  const auto program = open_file(proc_path(thread, "exe"), O_PATH).and_then([](const Fd& handle) {
    return binary::open_plain_file(handle.get());
  });
  return program && pread(program->get(), identity.data(), identity.size(), 0) > EI_CLASS &&
         identity[EI_CLASS] == ELFCLASS32;
}

// `cmdline` and `environ` are read from the process's memory, which it can put on a page that never comes in,
// as with userfaultfd. So the read runs on a thread that is abandoned after a second.
std::string read_memory_file(Pid pid, std::string_view name, size_t max_bytes) {
  std::packaged_task<std::string()> task([path = proc_path(live_thread(pid), name), max_bytes] {
    std::string bytes(max_bytes, '\0');
    const auto file = open_file(path, O_RDONLY);
    bytes.resize(std::max<ssize_t>(file ? read(file->get(), bytes.data(), bytes.size()) : 0, 0));
    return bytes;
  });
  auto bytes = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return "";
  }
  return bytes.wait_for(std::chrono::seconds(1)) == std::future_status::ready ? bytes.get() : "";
}

std::string read_proc_link(Pid pid, std::string_view name) {
  std::array<char, PATH_MAX> path{};
  const ssize_t size = readlink(proc_path(pid, name).c_str(), path.data(), path.size());
  return {path.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

bool made_its_user_namespace(Pid thread, uint32_t uid) {
  const auto users = open_file(proc_path(thread, "ns/user"), O_RDONLY);
  uid_t maker = 0;
  return users && ioctl(users->get(), NS_GET_OWNER_UID, &maker) == 0 && maker == uid;
}

std::multimap<Pid, Pid> children_by_parent() {
  std::multimap<Pid, Pid> children;
  for (const Pid pid : list_processes()) {
    if (const auto status = read_status(pid); status && status->has_memory)
      children.emplace(status->parent, pid);
  }
  return children;
}

}  // namespace

ProcessStatus parse_status(std::string_view text) {
  ProcessStatus status;
  for (const std::string_view line : lines_of(text)) {
    const std::string_view key = line.substr(0, line.find(':'));
    std::string_view value = line.substr(std::min(key.size() + 2, line.size()));
    if (key == "State") status.leader_is_dead = value.starts_with('Z') || value.starts_with('X');
    if (key == "CapPrm") status.has_capabilities = value.find_first_not_of('0') != value.npos;
    const uint64_t number = take_number(value);
    if (key == "Uid" || key == "Gid")
      status.has_mixed_ids |= take_number(value) != number || take_number(value) != number;
    if (key == "Tgid") status.pid = static_cast<Pid>(number);
    if (key == "PPid") status.parent = static_cast<Pid>(number);
    if (key == "Uid") status.uid = static_cast<uint32_t>(number);
    if (key == "Threads") status.threads = static_cast<uint32_t>(number);
    if (key == "Seccomp") status.has_seccomp_filter = number != 0;
    if (key == "VmSize") status.has_memory = true;
    if (key == "VmRSS") status.rss_bytes = number * 1024;
    if (key == "VmSwap") status.swapped_bytes = number * 1024;
    if (key == "RssAnon") status.anonymous_bytes = number * 1024;
  }
  return status;
}

// `is_wanted` is given the permissions, such as "r-xp".
static std::vector<MappedRange> parse_maps(std::string_view text, bool (*is_wanted)(std::string_view)) {
  constexpr size_t kPermissionsWidth = 5;
  std::vector<MappedRange> ranges;
  for (std::string_view line : lines_of(text)) {
    MappedRange range;
    range.start = take_number(line, 16);
    range.end = take_number(line, 16);
    if (line.size() < kPermissionsWidth || !is_wanted(line.substr(0, kPermissionsWidth - 1))) continue;
    line.remove_prefix(kPermissionsWidth);
    range.file_offset = take_number(line, 16);
    const auto major = static_cast<unsigned>(take_number(line, 16));
    range.device = makedev(major, static_cast<unsigned>(take_number(line, 16)));
    range.inode = take_number(line);
    range.path = line.substr(std::min(line.find_first_not_of(' '), line.size()));
    ranges.push_back(std::move(range));
  }
  return ranges;
}

std::vector<MappedRange> parse_executable_maps(std::string_view text) {
  return parse_maps(text, [](std::string_view permissions) { return permissions[2] == 'x'; });
}

std::vector<Pid> list_descendants(const std::set<Pid>& roots) {
  const auto children = children_by_parent();
  std::vector<Pid> family(roots.begin(), roots.end());
  std::set<Pid> seen = roots;
  seen.insert(getpid());
  for (size_t at = 0; at < family.size(); at++) {
    for (auto [child, end] = children.equal_range(family[at]); child != end; ++child) {
      if (seen.insert(child->second).second) family.push_back(child->second);
    }
  }
  return {family.begin() + std::ssize(roots), family.end()};
}

Pid live_thread(Pid pid) {
  if (const auto status = read_own_status(pid); !status || !status->leader_is_dead) return pid;
  const auto threads = list_threads(pid);
  const auto other = std::ranges::find_if(threads, [&](Pid thread) { return thread != pid; });
  return other == threads.end() ? pid : *other;
}

std::optional<ProcessStatus> read_status(Pid pid) {
  auto status = read_own_status(pid);
  if (!status || !status->leader_is_dead || status->threads < 2) return status;
  status = read_own_status(live_thread(pid));
  if (status) status->leader_is_dead = true;
  return status;
}

std::optional<uint32_t> read_owner(Pid pid) {
  const Pid thread = live_thread(pid);
  // The kernel makes root the owner of these files if the process is not dumpable, but also while it is
  // exiting. So the owner is read first, and is believed only if the process still has its memory afterwards.
  struct stat file{};
  if (stat(proc_path(thread, "status").c_str(), &file) != 0) return std::nullopt;
  const auto status = read_own_status(thread);
  if (!status || !status->has_memory) return std::nullopt;
  if (status->uid == 0 || file.st_uid != status->uid || status->has_mixed_ids) return 0;
  return !status->has_capabilities || made_its_user_namespace(thread, status->uid) ? status->uid : 0;
}

static std::string read_maps(Pid pid) {
  return read_file(proc_path(live_thread(pid), "maps"), size_t{256} << 20).value_or("");
}

std::vector<MappedRange> read_executable_maps(Pid pid) { return parse_executable_maps(read_maps(pid)); }

std::vector<MappedRange> read_all_maps(Pid pid) {
  return parse_maps(read_maps(pid), [](std::string_view) { return true; });
}

std::vector<MappedRange> read_read_only_file_maps(Pid pid) {
  auto ranges = parse_maps(read_maps(pid), [](std::string_view permissions) {
    return permissions[1] != 'w' && permissions[3] == 'p';
  });
  std::erase_if(ranges, [](const MappedRange& range) { return range.inode == 0; });
  return ranges;
}

std::optional<int64_t> read_start_unix_nanos(Pid pid) {
  constexpr int kFieldsFromNameToStart = 20;
  const std::string text = read_file(proc_path(pid, "stat")).value_or("");
  size_t at = text.rfind(')');
  for (int field = 0; field < kFieldsFromNameToStart && at != text.npos; field++) at = text.find(' ', at + 1);
  if (at == text.npos) return std::nullopt;
  std::string_view rest = std::string_view(text).substr(at);
  const uint64_t since_boot = take_number(rest) * (kSecond / sysconf(_SC_CLK_TCK));
  return static_cast<int64_t>(clock_nanos(CLOCK_REALTIME) - clock_nanos(CLOCK_BOOTTIME) + since_boot);
}

std::string read_comm(Pid pid) {
  std::string comm = read_file(proc_path(pid, "comm")).value_or("");
  if (comm.ends_with('\n')) comm.pop_back();
  return comm;
}

std::string join_arguments(std::string_view nul_separated) {
  std::string line(nul_separated.substr(0, nul_separated.find_last_not_of('\0') + 1));
  std::ranges::replace(line, '\0', ' ');
  return line;
}

std::string read_command_line(Pid pid) { return join_arguments(read_memory_file(pid, "cmdline", 1024)); }

std::string read_environment(Pid pid) { return read_memory_file(pid, "environ", size_t{1} << 20); }

std::string read_working_folder(Pid pid) {
  const std::string root = read_proc_link(pid, "root");
  std::string folder = read_proc_link(pid, "cwd");
  if (root.size() > 1 && (folder + '/').starts_with(root + '/')) folder.erase(0, root.size());
  return folder;
}

std::string read_program_path(Pid pid) { return read_proc_link(pid, "exe"); }

Result<Pid> check_target(Pid pid) {
  const auto status = read_status(pid);
  if (!status) return fail(fmt::format("there is no process {}; check the pid with ps", pid), ESRCH);
  if (status->pid == static_cast<Pid>(getpid())) {
    return fail(fmt::format("process {} is this daemon; profile it with a second one", pid));
  }
  if (!status->has_memory && status->leader_is_dead) {
    return fail(fmt::format("process {} is a zombie: it has already exited; choose a running one", pid),
                ESRCH);
  }
  if (!status->has_memory) {
    return fail(fmt::format("{} is a kernel thread and has no heap; choose a user process", pid));
  }
  if (is_32_bit(live_thread(pid))) {
    return fail(fmt::format(
        "process {} is 32-bit; only x86-64 programs can be profiled, so use a 64-bit build", pid));
  }
  return status->pid;
}

Result<std::vector<Pid>> check_targets(const std::vector<Pid>& pids) {
  std::vector<Pid> processes;
  for (const Pid named : pids) {
    const auto pid = check_target(named);
    if (!pid) return fail(pid.error());
    processes.push_back(*pid);
  }
  return processes;
}

}  // namespace allocprof::process
