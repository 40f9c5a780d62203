#include "daemon/capture/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "bpf/core.skel.h"
#include "daemon/capture/features.h"

namespace allocprof::capture {
namespace {

int print_libbpf_message(libbpf_print_level level, const char* format, va_list arguments) {
  return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

uint32_t own_pid_namespace() {
  constexpr uint64_t kInitialNamespace = 0xeffffffc;
  struct stat pid_namespace{};
  stat("/proc/self/ns/pid", &pid_namespace);
  return pid_namespace.st_ino == kInitialNamespace ? 0 : static_cast<uint32_t>(pid_namespace.st_ino);
}

}  // namespace

Result<std::vector<Fd>> attach_tracepoints(const std::vector<const bpf_program*>& programs) {
  std::vector<Fd> links;
  for (const bpf_program* program : programs) {
    const std::string section = bpf_program__section_name(program);
    const std::string tracepoint = section.substr(section.find('/') + 1);
    links.emplace_back(bpf_raw_tracepoint_open(tracepoint.c_str(), bpf_program__fd(program)));
    if (const int code = errno; !links.back())
      return fail_errno("cannot attach to the tracepoint " + tracepoint, code);
  }
  return links;
}

Result<std::unique_ptr<Programs>> Programs::load(size_t ring_bytes) {
  if (auto usable = check_privileges().and_then(check_descriptors).and_then(check_btf).and_then(check_proc);
      !usable)
    return fail(usable.error());
  libbpf_set_print(getenv("ALLOCPROF_BPF_LOG") != nullptr ? print_libbpf_message : nullptr);
  Skeleton skeleton(core_bpf__open(), core_bpf__destroy);
  if (!skeleton) return fail_errno("cannot open the kernel programs");

  const bool has_sessions = kernel_has_sessions();
  bpf_program__set_expected_attach_type(skeleton->progs.on_session,
                                        static_cast<bpf_attach_type>(kUprobeSession));
  bpf_program__set_expected_attach_type(skeleton->progs.on_linked_entry,
                                        static_cast<bpf_attach_type>(kUprobeMulti));
  if (has_sessions)
    bpf_program__set_expected_attach_type(skeleton->progs.on_gate,
                                          static_cast<bpf_attach_type>(kUprobeMulti));
  bpf_program__set_autoload(skeleton->progs.on_session, has_sessions);
  bpf_program__set_autoload(skeleton->progs.on_linked_entry, has_sessions);
  bpf_map__set_max_entries(skeleton->maps.ring, static_cast<uint32_t>(ring_bytes));
  if (const int error = core_bpf__load(skeleton.get()); error != 0) {
    return fail(fail_errno("the kernel refused allocprof's BPF programs", -error).value().message +
                    "; Linux 6.1 or later is needed, and ALLOCPROF_BPF_LOG=1 shows the details",
                -error);
  }

  std::unique_ptr<Programs> programs(new Programs(std::move(skeleton)));
  if (auto added = programs->walker_slots_.add_tables(programs->skeleton_->obj); !added)
    return fail(added.error());
  auto globals =
      MappedMemory::map(programs->map_fd("globals"), 0, sizeof(ap_globals), PROT_READ | PROT_WRITE);
  if (!globals) return fail(globals.error());
  programs->globals_ = std::move(*globals);
  programs->has_sessions_ = has_sessions;
  programs->globals().ring_bytes = ring_bytes;
  programs->globals().pid_namespace = own_pid_namespace();
  programs->globals().daemon_pid = getpid();

  const auto& all = programs->skeleton_->progs;
  auto links = attach_tracepoints({all.on_fork, all.on_exec, all.on_exit, all.on_timer});
  if (!links) return fail(links.error());
  programs->lineage_links_ = std::move(*links);
  return programs;
}

int Programs::entry_program() const { return bpf_program__fd(skeleton_->progs.on_entry); }
int Programs::return_program() const { return bpf_program__fd(skeleton_->progs.on_return); }
int Programs::linked_entry_program() const { return bpf_program__fd(skeleton_->progs.on_linked_entry); }
int Programs::session_program() const { return bpf_program__fd(skeleton_->progs.on_session); }
int Programs::gate_program() const { return bpf_program__fd(skeleton_->progs.on_gate); }
int Programs::ring_fd() const { return bpf_map__fd(skeleton_->maps.ring); }
int Programs::map_fd(const char* name) const { return bpf_object__find_map_fd_by_name(skeleton_->obj, name); }

Result<uint32_t> Programs::command(ap_command command, uint64_t operand) {
  const std::array<uint64_t, 2> arguments{command, operand};
  bpf_test_run_opts run{.sz = sizeof run, .ctx_in = arguments.data(), .ctx_size_in = sizeof arguments};
  int answer = bpf_prog_test_run_opts(bpf_program__fd(skeleton_->progs.control), &run);
  if (answer == 0) answer = static_cast<int>(run.retval);
  if (answer < 0) return fail_errno("a kernel command failed", -answer);
  return answer;
}

Result<uint32_t> Programs::track(Pid pid, const ap_settings& settings) {
  globals().new_settings = settings;
  return command(AP_TRACK, pid);
}

Result<> Programs::configure(Pid pid, const ap_settings& settings) {
  globals().new_settings = settings;
  return command(AP_CONFIGURE, pid).map([](uint32_t) {});
}

Result<> Programs::set_paused(bool paused, const ap_window& change) {
  globals().new_window = change;
  return command(paused ? AP_PAUSE : AP_RESUME, change.header.pid).map([](uint32_t) {});
}

Result<> Programs::set_gate(Pid pid, uint64_t start, uint64_t bytes) {
  globals().new_gate = {start, bytes};
  return command(AP_SET_GATE, pid).map([](uint32_t) {});
}

Result<> Programs::set_interpreter(Pid pid, const ap_interpreter& interpreter) {
  globals().new_interpreter = interpreter;
  return command(AP_SET_INTERPRETER, pid).map([](uint32_t) {});
}

void Programs::untrack(Pid pid) { bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.processes), &pid); }

std::optional<ap_process> Programs::process(Pid pid) const {
  ap_process process{};
  if (bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.processes), &pid, &process) != 0) return std::nullopt;
  return process;
}

std::vector<Pid> Programs::tracked_pids() const {
  const bpf_map* table = skeleton_->maps.processes;
  std::vector<Pid> pids;
  // The walk starts over when its last key is deleted under it, so it needs a bound.
  for (Pid next = 0; pids.size() < 4 * bpf_map__max_entries(table); pids.push_back(next)) {
    if (bpf_map_get_next_key(bpf_map__fd(table), pids.empty() ? nullptr : &pids.back(), &next) != 0) break;
  }
  return pids;
}

Result<> Programs::add_probe(uint64_t key, const ap_probe& probe) {
  if (bpf_map_update_elem(bpf_map__fd(skeleton_->maps.probes), &key, &probe, BPF_ANY) == 0) return {};
  return fail_errno("the table of probes is full");
}

void Programs::remove_probe(uint64_t key) { bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.probes), &key); }

Result<FileIdentity> Programs::identify(int file) {
  // The mapping is never touched, so truncating the file cannot fault us.
  const auto page = MappedMemory::map(file, 0, 1, PROT_NONE, MAP_PRIVATE);
  if (!page) return fail(page.error());
  for (int attempt = 1;; attempt++) {
    const auto done = command(AP_IDENTIFY_FILE, reinterpret_cast<uint64_t>(page->data()));
    if (done) return FileIdentity{globals().file_address, globals().file_inode};
    // The program can only try the lock on our mappings.
    if (done.error().code != EBUSY || attempt == 1000) return fail(done.error());
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

Result<> Programs::report_candidates(bool enabled) {
  globals().report_candidates = enabled;
  if (!enabled) candidate_links_.clear();
  if (!enabled || !candidate_links_.empty()) return {};
  return attach_tracepoints({skeleton_->progs.on_cgroup_change, skeleton_->progs.on_rename})
      .map([this](std::vector<Fd> links) { candidate_links_ = std::move(links); });
}

void Programs::track_at_exec(const std::optional<ap_settings>& settings) {
  if (settings) globals().exec_settings = *settings;
  globals().track_at_exec = settings.has_value();
}

}  // namespace allocprof::capture
