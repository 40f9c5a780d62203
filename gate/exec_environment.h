// Keeps the gate in LD_PRELOAD for exactly those programs that can load it. Any other would print an error,
// or hand the variable on to children that nobody checks. Safe after vfork: it uses only the stack.
#pragma once

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "gate/system_call.h"

namespace allocprof::gate {

inline constexpr char kPreloadPrefix[] = "LD_PRELOAD=";
inline constexpr size_t kLongestPath = 4096;

constexpr size_t text_length(const char* text) {
  size_t length = 0;
  while (text[length] != 0) ++length;
  return length;
}

// What follows the prefix, or null.
constexpr const char* after_prefix(const char* text, const char* prefix) {
  for (; *prefix != 0; ++prefix, ++text) {
    if (*text != *prefix) return nullptr;
  }
  return text;
}

// Returns the new end. The ranges may overlap if `out` is the lower.
constexpr char* append_text(char* out, const char* start, const char* end) {
  while (start < end) *out++ = *start++;
  *out = 0;
  return out;
}

inline bool is_readable(const char* path) { return system_call(SYS_access, path, R_OK) == 0; }

// Whether an open file is a 64-bit, dynamically linked program.
inline bool is_dynamic_program(long fd) {
  Elf64_Ehdr header{};
  if (system_call(SYS_pread64, fd, &header, sizeof header, 0) != sizeof header) return false;
  if (after_prefix(reinterpret_cast<const char*>(header.e_ident), ELFMAG) == nullptr) return false;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) return false;
  Elf64_Phdr segments[16] = {};  // The interpreter comes before the loadable segments.
  system_call(SYS_pread64, fd, segments, sizeof segments, header.e_phoff);
  for (size_t i = 0; i < header.e_phnum && i < 16; ++i) {
    if (segments[i].p_type == PT_INTERP) return true;
  }
  return false;
}

// Whether the program, or the interpreter of the script, will honour LD_PRELOAD and can load the gate.
inline bool can_preload_into(int folder, const char* path, int scripts_left = 4) {
  struct stat status{};
  if (system_call(SYS_newfstatat, folder, path, &status, 0) != 0 || !S_ISREG(status.st_mode)) return false;
  if ((status.st_mode & (S_ISUID | S_ISGID)) != 0) return false;
  const long fd = system_call(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return false;
  char line[257] = {};
  system_call(SYS_pread64, fd, line, sizeof line - 1, 0);
  const bool is_script = line[0] == '#' && line[1] == '!';
  const bool is_dynamic = !is_script && is_dynamic_program(fd);
  system_call(SYS_close, fd);
  if (!is_script || scripts_left == 0) return is_dynamic;
  char* interpreter = line + 2;
  while (*interpreter == ' ' || *interpreter == '\t') ++interpreter;
  char* end = interpreter;
  while (*end != 0 && *end != ' ' && *end != '\t' && *end != '\n') ++end;
  *end = 0;
  return can_preload_into(AT_FDCWD, interpreter, scripts_left - 1);
}

// The same for a name that execvp would look for in this list of folders, which may be null.
inline bool can_preload_into_found(const char* name, const char* folders) {
  const size_t length = text_length(name);
  for (size_t i = 0; i < length; ++i) {
    if (name[i] == '/') return can_preload_into(AT_FDCWD, name);
  }
  for (const char* start = folders != nullptr ? folders : "/bin:/usr/bin";;) {
    const char* end = start;
    while (*end != 0 && *end != ':') ++end;
    char path[kLongestPath];
    if (static_cast<size_t>(end - start) + length + 2 <= sizeof path) {
      char* out = append_text(path, start, end);
      if (end != start) *out++ = '/';
      append_text(out, name, name + length);
      if (system_call(SYS_access, path, X_OK) == 0) return can_preload_into(AT_FDCWD, path);
    }
    if (*end == 0) return false;
    start = end + 1;
  }
}

// The last variable that starts with this prefix, or null.
template <class Text>
Text* find_variable(Text* environment, const char* prefix) {
  Text* found = nullptr;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    if (after_prefix(*environment, prefix) != nullptr) found = environment;
  }
  return found;
}

// Copies a list of libraries without the gate and one separator. Returns the new end.
constexpr char* append_without(char* out, const char* list, const char* gate) {
  const auto ends_name = [](char c) { return c == 0 || c == ':' || c == ' '; };
  const char* list_end = list + text_length(list);
  for (const char* name = list; name < list_end; ++name) {
    const char* rest = name == list || ends_name(name[-1]) ? after_prefix(name, gate) : nullptr;
    if (rest == nullptr || !ends_name(*rest)) continue;
    if (name != list) return append_text(append_text(out, list, name - 1), rest, list_end);
    return append_text(out, rest == list_end ? rest : rest + 1, list_end);
  }
  return append_text(out, list, list_end);
}

// Calls use(environment) with a copy that has the gate first in LD_PRELOAD, or not at all.
template <class Use>
int with_gate_preloaded(bool wanted, const char* gate, char* const* environment, Use use) {
  char* const* old = find_variable(environment, kPreloadPrefix);
  if (old == nullptr && !wanted) return use(environment);
  const char* old_list = old != nullptr ? after_prefix(*old, kPreloadPrefix) : "";
  const size_t gate_length = text_length(gate);
  char* variable =
      static_cast<char*>(__builtin_alloca(sizeof kPreloadPrefix + text_length(old_list) + gate_length + 1));
  char* list = append_text(variable, kPreloadPrefix, kPreloadPrefix + sizeof kPreloadPrefix - 1);
  // First, so that the daemon sees it mapped before any allocator is opened.
  char* others = wanted ? append_text(list, gate, gate + gate_length) + 1 : list;
  char* end = append_without(others, old_list, gate);
  if (wanted && end != others) others[-1] = ':';
  if (!wanted && static_cast<size_t>(end - list) == text_length(old_list)) return use(environment);

  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  char** copy = static_cast<char**>(__builtin_alloca((count + 2) * sizeof(char*)));
  char** out = copy;
  for (size_t i = 0; i < count; ++i) {
    if (environment + i != old) *out++ = environment[i];
  }
  if (end != list) *out++ = variable;
  *out = nullptr;
  return use(copy);
}

// Takes the gate out of a process's own environment, in place.
inline void forget_gate(const char* gate, char** environment) {
  char** variable = find_variable(environment, kPreloadPrefix);
  if (variable == nullptr) return;
  char* list = *variable + sizeof kPreloadPrefix - 1;
  // A list that does not name the gate may be in read-only memory.
  char* trial = static_cast<char*>(__builtin_alloca(text_length(list) + 1));
  char* trial_end = append_without(trial, list, gate);
  if (static_cast<size_t>(trial_end - trial) == text_length(list)) return;
  if (trial_end != trial) {
    append_text(list, trial, trial_end);
    return;
  }
  for (; *variable != nullptr; ++variable) variable[0] = variable[1];
}

}  // namespace allocprof::gate
