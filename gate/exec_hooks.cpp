// Stands in for the C library's ways of starting a program, under a preloaded gate. Each passes on an
// environment that names the gate only if the new program can load it; see exec_environment.h.
#include <cstdarg>

#include "gate/exec_environment.h"
#include "gate/symbols.h"

#pragma weak environ

namespace allocprof::gate {
namespace {

using Strings = char* const*;

// One for each place that is starting a program, or has done so after vfork. Any more use the stack.
ExecBuffer exec_buffers[8];

template <size_t Row, class Result = int, class... Arguments>
Result call_real(Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(allocprof_gate_state.routes.real[Row])(arguments...);
}

// The file is out of reach after a chroot, in another mount namespace, or once the daemon has removed it.
// In a sandbox, finding out could kill this program, and loading the gate the next.
template <class Check>
bool may_preload(Check can_load) {
  return !allocprof_gate_is_sandboxed && can_load() && is_readable(allocprof_gate_path);
}

template <class Check, class Start>
int start_program(Check can_load, Strings environment, Start start) {
  return with_gate_preloaded(may_preload(can_load), allocprof_gate_path, environment, exec_buffers, start);
}

bool can_preload_into_named(const char* name) {
  char** folders = find_variable(environ, "PATH=");
  return name != nullptr &&
         can_preload_into_found(name, folders != nullptr ? after_prefix(*folders, "PATH=") : nullptr);
}

// system and popen take the environment from where no hook can replace it.
void prepare_for_shell() {
  if (!may_preload([] { return can_preload_into(AT_FDCWD, "/bin/sh"); })) {
    forget_gate(allocprof_gate_path, environ);
  }
}

// Calls start(argument array), with `rest` left just past the null that ends the arguments.
template <class Start>
int with_arguments(const char* first, va_list rest, Start start) {
  size_t count = 1;
  va_list counted;
  va_copy(counted, rest);
  for (const char* argument = first; argument != nullptr; argument = va_arg(counted, const char*)) ++count;
  va_end(counted);
  char** arguments = static_cast<char**>(__builtin_alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (size_t i = 1; i < count; ++i) arguments[i] = va_arg(rest, char*);
  return start(arguments);
}

}  // namespace

extern "C" {

int allocprof_gate_hook_execve(const char* path, Strings arguments, Strings environment) {
  return start_program([&] { return can_preload_into(AT_FDCWD, path); }, environment,
                       [&](Strings chosen) { return call_real<row_of("execve")>(path, arguments, chosen); });
}

int allocprof_gate_hook_execvpe(const char* name, Strings arguments, Strings environment) {
  return start_program([&] { return can_preload_into_named(name); }, environment,
                       [&](Strings chosen) { return call_real<row_of("execvpe")>(name, arguments, chosen); });
}

int allocprof_gate_hook_execv(const char* path, Strings arguments) {
  return allocprof_gate_hook_execve(path, arguments, environ);
}

int allocprof_gate_hook_execvp(const char* name, Strings arguments) {
  return allocprof_gate_hook_execvpe(name, arguments, environ);
}

int allocprof_gate_hook_execl(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      with_arguments(first, rest, [&](Strings all) { return allocprof_gate_hook_execv(path, all); });
  va_end(rest);
  return result;
}

int allocprof_gate_hook_execlp(const char* name, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      with_arguments(first, rest, [&](Strings all) { return allocprof_gate_hook_execvp(name, all); });
  va_end(rest);
  return result;
}

int allocprof_gate_hook_execle(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = with_arguments(
      first, rest, [&](Strings all) { return allocprof_gate_hook_execve(path, all, va_arg(rest, Strings)); });
  va_end(rest);
  return result;
}

int allocprof_gate_hook_fexecve(int fd, Strings arguments, Strings environment) {
  return start_program([&] { return is_dynamic_program(fd); }, environment,
                       [&](Strings chosen) { return call_real<row_of("fexecve")>(fd, arguments, chosen); });
}

int allocprof_gate_hook_execveat(int folder, const char* path, Strings arguments, Strings environment,
                                 int flags) {
  const bool is_fd = (flags & AT_EMPTY_PATH) != 0 && (path == nullptr || *path == 0);
  return start_program(
      [&] { return is_fd ? is_dynamic_program(folder) : can_preload_into(folder, path); }, environment,
      [&](Strings chosen) { return call_real<row_of("execveat")>(folder, path, arguments, chosen, flags); });
}

int allocprof_gate_hook_posix_spawn(int* pid, const char* path, const void* actions, const void* attributes,
                                    Strings arguments, Strings environment) {
  return start_program([&] { return can_preload_into(AT_FDCWD, path); }, environment,
                       [&](Strings chosen) {
                         return call_real<row_of("posix_spawn")>(pid, path, actions, attributes, arguments,
                                                                 chosen);
                       });
}

int allocprof_gate_hook_posix_spawnp(int* pid, const char* name, const void* actions, const void* attributes,
                                     Strings arguments, Strings environment) {
  return start_program([&] { return can_preload_into_named(name); }, environment,
                       [&](Strings chosen) {
                         return call_real<row_of("posix_spawnp")>(pid, name, actions, attributes, arguments,
                                                                  chosen);
                       });
}

int allocprof_gate_hook_system(const char* command) {
  prepare_for_shell();
  return call_real<row_of("system")>(command);
}

void* allocprof_gate_hook_popen(const char* command, const char* mode) {
  prepare_for_shell();
  return call_real<row_of("popen"), void*>(command, mode);
}

}  // extern "C"

}  // namespace allocprof::gate
