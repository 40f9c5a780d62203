#include "daemon/observe/hazards.h"

#include <fmt/core.h>

#include "base/text.h"
#include "gate/translators.h"

namespace allocprof::observe {

std::string hazard_of_file(const process::Module& module) {
  if (!gate::is_translator(module.path.c_str())) return {};
  return fmt::format("it runs under {}, which would copy a probe's breakpoint into translated code",
                     base_name(module.path));
}

// The dynamic linker turns a shadow stack on some time after the exec, and only when it is asked to.
std::string hazard_of_shadow_stack(Pid pid) {
  const bool has_one = status_field(pid, "x86_Thread_features").find("shstk") != std::string::npos;
  if (!has_one && process::read_environment(pid).find("glibc.cpu.hwcaps=SHSTK") == std::string::npos)
    return {};
  return "it has a shadow stack, which return probes break before Linux 6.11";
}

}  // namespace allocprof::observe
