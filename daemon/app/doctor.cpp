#include "daemon/app/doctor.h"

#include <fmt/core.h>
#include <sys/fanotify.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/capture/features.h"
#include "daemon/capture/kernel.h"
#include "daemon/capture/trap_cost.h"
#include "daemon/process/modules.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof {
namespace {

using wire::Check;

class Examination {
 public:
  wire::Diagnosis run(uint32_t pid) && {
    examine_kernel();
    if (pid != 0) examine_process(pid);
    return std::move(diagnosis_);
  }

 private:
  void report(const std::string& name, Check::Verdict verdict, std::string_view detail,
              std::string_view cure = "") {
    Check& check = *diagnosis_.add_checks();
    check.set_name(name);
    check.set_verdict(verdict);
    check.set_detail(printable(detail));
    check.set_cure(printable(cure));
  }

  // Errors read "cause; cure".
  template <class T>
  bool require(const std::string& name, const Result<T>& result, std::string_view detail) {
    if (result) {
      report(name, Check::OK, detail);
      return true;
    }
    const std::string_view message = result.error().message;
    const size_t split = std::min(message.find("; "), message.size());
    report(name, Check::FAILED, message.substr(0, split),
           message.substr(std::min(split + 2, message.size())));
    return false;
  }

  void prefer(const std::string& name, bool is_present, std::string_view with, std::string_view without,
              std::string_view cure) {
    report(name, is_present ? Check::OK : Check::LIMITED, is_present ? with : without,
           is_present ? "" : cure);
  }

  void examine_kernel() {
    const bool is_privileged =
        require("privileges", capture::check_privileges(), "may load BPF programs and place probes");
    const bool has_btf = require("btf", capture::check_btf(), "the kernel describes its types");
    if (!is_privileged || !has_btf) return;
    utsname system{};
    uname(&system);
    constexpr size_t kSmallRing = size_t{256} << 10;
    const auto kernel = capture::Kernel::open(kSmallRing, true);
    if (!require("bpf", kernel, fmt::format("Linux {} accepts the programs", system.release))) return;

    std::vector<Fd> links;
    const auto cost = capture::measure_trap_cost((*kernel)->programs(), (*kernel)->anchor(), links);
    require("uprobes", cost,
            cost ? fmt::format("a probe costs about {:.0f} ns, and a return probe {:.0f} ns more",
                               cost->entry_nanos, cost->return_nanos)
                 : "");
    const capture::Attacher& attacher = (*kernel)->attacher();
    prefer("sessions", attacher.can_use_sessions(),
           "with --no-children or --all, only sampled calls pay for a return probe",
           "every allocation pays for a return probe", "use --fast, or Linux 6.13 or later");
    if (attacher.can_inherit()) {
      prefer("children", !attacher.inherited_events_may_stray(), "followed from their first allocation",
             "probes can miss a moment after a fork by a new process or thread; such processes are marked "
             "with a gap",
             "use --fast, or Linux 6.12 or later");
    } else {
      report("children", Check::LIMITED,
             "probed a moment after each fork, and marked with a gap: " + attacher.why_no_inherit(),
             "allow mounting tracefs, or mount it at /sys/kernel/tracing");
    }
    prefer("seccomp", capture::return_probes_pass_seccomp(), "return probes are safe under seccomp filters",
           "a return probe could kill a process under seccomp, so those and --all are refused",
           "use --fast, or Linux 6.13.3 or later");
    const Fd group(fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC, 0));
    prefer("exec hold", static_cast<bool>(group), "`run` probes each new allocator before its first call",
           "`run` probes a program's own allocator a moment late",
           "use a kernel with CONFIG_FANOTIFY_ACCESS_PERMISSIONS");
  }

  void examine_process(uint32_t pid) {
    if (!require("process", process::check_target(pid),
                 fmt::format("{} ({}) can be attached to", pid, process::read_comm(pid))))
      return;
    const auto ranges = process::read_executable_maps(pid);
    if (ranges.empty())
      return report("allocator", Check::FAILED, "its mappings cannot be read", "run this with sudo");

    process::Modules modules;
    bool is_covered = false;
    for (const process::MappedRange& range : ranges) {
      const auto module = modules.of_mapping(process::live_thread(pid), range);
      if (!module->problem.empty())
        report("file", Check::LIMITED, module->path + ": " + module->problem,
               "its frames will have no names");
      if (!module->file || module->is_profiler_code) continue;
      if (module->is_program) examine_program(*module->file);
      const runtimes::Findings findings = runtimes::recognise(*module->file, module->root.get());
      for (const runtimes::Allocator& allocator : findings.allocators) {
        is_covered = true;
        report("allocator", Check::OK, fmt::format("{} in {}", allocator.name, module->path));
      }
      for (const runtimes::Collector& collector : findings.collectors) {
        const std::string& found = collector.description.empty() ? collector.name : collector.description;
        report("runtime", Check::OK, fmt::format("{} in {}", found, module->path));
      }
      for (const std::string& gap : findings.gaps) {
        const bool gate_closes_it =
            std::ranges::count(findings.collectors, gap, &runtimes::Collector::gap_without_gate) != 0;
        report("allocator", Check::LIMITED, gap,
               gate_closes_it ? "do not use --no-fast, and add --fast to --all"
                              : "those blocks will not be in the profile");
      }
    }
    if (!is_covered) {
      report("allocator", Check::FAILED, "it uses no allocator that is covered",
             "if it is linked statically, do not strip its symbols");
    }
  }

  void examine_program(const binary::ElfFile& program) {
    prefer("symbols", program.has_section(".debug_info") || program.has_section(".zdebug_info"),
           program.path() + " has debug information",
           program.path() + " holds no debug information, so lines depend on a separate debug file",
           "build it with -g, install its -dbgsym package, or set DEBUGINFOD_URLS");
  }

  wire::Diagnosis diagnosis_;
};

}  // namespace

wire::Diagnosis diagnose(uint32_t pid) { return Examination().run(pid); }

}  // namespace allocprof
