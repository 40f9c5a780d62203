#include "daemon/observe/hazards.h"

#include <fmt/core.h>

#include "base/text.h"
#include "daemon/binary/code_movers.h"
#include "gate/translators.h"

namespace allocprof::observe {

std::string hazard_of_file(const process::Module& module) {
  if (!gate::is_translator(module.path.c_str())) return {};
  return fmt::format("it runs under {}, which would copy a probe's breakpoint into translated code",
                     base_name(module.path));
}

std::string hazard_of_loading(Pid pid, const process::Module& module) {
  const std::string name(base_name(module.path));
  if (!binary::is_code_mover(name)) return {};
  // It is mostly preloaded for the heap's sake. A program that is linked to it is left out as a file.
  if (name.starts_with("libhugetlbfs") && process::read_environment(pid).find("ELFMAP=") == std::string::npos)
    return {};
  return fmt::format("it loads {}, which would copy a probe's breakpoint onto huge pages", name);
}

// The dynamic linker turns a shadow stack on some time after the exec, and only when it is asked to.
std::string hazard_of_shadow_stack(Pid pid) {
  const bool has_one = status_field(pid, "x86_Thread_features").find("shstk") != std::string::npos;
  if (!has_one && process::read_environment(pid).find("glibc.cpu.hwcaps=SHSTK") == std::string::npos)
    return {};
  return "it has a shadow stack, which return probes break before Linux 6.11";
}

}  // namespace allocprof::observe
