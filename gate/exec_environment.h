// Keeps the gate in LD_PRELOAD for exactly those programs that can load it. Any other would print an error,
// or hand the variable on to children that nobody checks. A program may exec after vfork, or on a tiny
// stack, so this allocates nothing and keeps its frames small.
#pragma once

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "gate/memory_limits.h"
#include "gate/system_call.h"
#include "gate/translators.h"

namespace allocprof::gate {

inline constexpr char kPreloadPrefix[] = "LD_PRELOAD=";
inline constexpr size_t kLongestPath = 4096;
inline constexpr size_t kScriptLineBytes = 256;  // As much as the kernel reads of a script's first line.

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
[[gnu::noinline]] inline bool is_dynamic_program(long fd) {
  constexpr size_t kMostSegments = 16;  // The interpreter comes before the loadable segments.
  Elf64_Ehdr header{};
  if (system_call(SYS_pread64, fd, &header, sizeof header, 0) != sizeof header) return false;
  if (after_prefix(reinterpret_cast<const char*>(header.e_ident), ELFMAG) == nullptr) return false;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) return false;
  for (size_t i = 0; i < header.e_phnum && i < kMostSegments; ++i) {
    Elf64_Word type = PT_NULL;
    system_call(SYS_pread64, fd, &type, sizeof type, header.e_phoff + i * sizeof(Elf64_Phdr));
    if (type == PT_INTERP) return true;
  }
  return false;
}

// A descriptor that this process already has on the file, or -1. `status` is overwritten.
inline long find_descriptor(struct stat& status) {
  constexpr long kUsualLimit = 1024;
  const dev_t device = status.st_dev;
  const ino_t inode = status.st_ino;
  const auto is_same = [&](long fd) {
    return system_call(SYS_fstat, fd, &status) == 0 && status.st_dev == device && status.st_ino == inode;
  };
  long found = -1;
  const long folder =
      system_call(SYS_openat, AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_CLOEXEC | O_DIRECTORY);
  if (folder < 0) {
    for (long fd = 0; fd < kUsualLimit && found < 0; ++fd) found = is_same(fd) ? fd : -1;
    return found;
  }
  alignas(dirent64) char entries[96] = {};
  for (long size = 0;
       found < 0 && (size = system_call(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
    for (long at = 0; at < size && found < 0; at += reinterpret_cast<dirent64*>(entries + at)->d_reclen) {
      const char* name = entries + at + offsetof(dirent64, d_name);
      if (*name == '.') continue;
      long fd = 0;
      for (; *name != 0; ++name) fd = fd * 10 + (*name - '0');
      if (is_same(fd)) found = fd;
    }
  }
  system_call(SYS_close, folder);
  return found;
}

struct OpenProgram {
  long fd;  // Negative if the file cannot be read, or the dynamic linker would ignore LD_PRELOAD for it.
  bool is_ours;
};

// Closing any descriptor of a file drops the process's fcntl locks on it, so one that is open already is
// used.
[[gnu::noinline]] inline OpenProgram open_program(int folder, const char* path) {
  struct stat status{};
  if (system_call(SYS_newfstatat, folder, path, &status, 0) != 0 || !S_ISREG(status.st_mode))
    return {-1, false};
  if ((status.st_mode & (S_ISUID | S_ISGID)) != 0) return {-1, false};
  if (const long fd = find_descriptor(status); fd >= 0) return {fd, false};
  return {system_call(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), true};
}

// The gate would decline by itself, but uprobes would then come too late for the program's first calls.
[[gnu::noinline]] inline bool limits_leave_room() {
  return affordable_buckets(kAdaptive, own_limit(RLIMIT_AS, 0), own_limit(RLIMIT_DATA, 0)) != 0;
}

// Whether the program, or the interpreter of the script, will honour LD_PRELOAD and can load the gate.
[[gnu::noinline]] inline bool can_preload_into(int folder, const char* path) {
  constexpr int kMostScripts = 4;  // The kernel's limit on scripts that interpret scripts.
  if (!limits_leave_room()) return false;
  char line[kScriptLineBytes + 1] = {};
  for (int scripts = 0; scripts <= kMostScripts; ++scripts) {
    // It would hand LD_PRELOAD on to the program that it runs, and copy the breakpoints on the gate.
    if (is_translator(path)) return false;
    const auto [fd, is_ours] = open_program(folder, path);
    if (fd < 0) return false;
    const long size = system_call(SYS_pread64, fd, line, kScriptLineBytes, 0);
    line[size > 0 ? size : 0] = 0;
    const bool is_script = line[0] == '#' && line[1] == '!';
    const bool is_dynamic = !is_script && is_dynamic_program(fd);
    if (is_ours) system_call(SYS_close, fd);
    if (!is_script) return is_dynamic;
    char* end = line + 2;
    while (*end == ' ' || *end == '\t') ++end;
    folder = AT_FDCWD;
    path = end;
    while (*end != 0 && *end != ' ' && *end != '\t' && *end != '\n') ++end;
    *end = 0;
  }
  return false;
}

// The same for a name that execvp would look for in this list of folders, which may be null.
[[gnu::noinline]] inline bool can_preload_into_found(const char* name, const char* folders) {
  const size_t length = text_length(name);
  for (size_t i = 0; i < length; ++i) {
    if (name[i] == '/') return can_preload_into(AT_FDCWD, name);
  }
  if (folders == nullptr) folders = "/bin:/usr/bin";
  size_t longest = 0;
  for (size_t i = 0, run = 0; folders[i] != 0; ++i) {
    run = folders[i] == ':' ? 0 : run + 1;
    if (run > longest) longest = run;
  }
  if (longest + length + 2 > kLongestPath) return false;
  char* path = static_cast<char*>(__builtin_alloca(longest + length + 2));
  for (const char* start = folders;;) {
    const char* end = start;
    while (*end != 0 && *end != ':') ++end;
    char* out = append_text(path, start, end);
    if (end != start) *out++ = '/';
    append_text(out, name, name + length);
    if (system_call(SYS_access, path, X_OK) == 0) return can_preload_into(AT_FDCWD, path);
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

// Where a list of libraries names the gate, or null.
template <class Char>
constexpr Char* find_in_list(Char* list, const char* gate) {
  const auto ends_name = [](char c) { return c == 0 || c == ':' || c == ' '; };
  for (Char* name = list; *name != 0; ++name) {
    const char* rest = name == list || ends_name(name[-1]) ? after_prefix(name, gate) : nullptr;
    if (rest != nullptr && ends_name(*rest)) return name;
  }
  return nullptr;
}

// Copies a list of libraries without the gate and one separator, perhaps onto itself. Returns the new end.
constexpr char* append_without(char* out, const char* list, const char* gate) {
  const char* list_end = list + text_length(list);
  const char* name = find_in_list(list, gate);
  if (name == nullptr) return append_text(out, list, list_end);
  const char* rest = name + text_length(gate);
  if (name != list) return append_text(append_text(out, list, name - 1), rest, list_end);
  return append_text(out, rest == list_end ? rest : rest + 1, list_end);
}

// Memory for a changed environment. The stack may be too small for it, and after vfork a mapping would stay
// in the parent.
struct ExecBuffer {
  // The frame that took the buffer. An exec after vfork never gives it back, but whoever next has a frame at
  // the same address knows that the owner has gone.
  const void* owner;
  char* words[511];
};

// Calls use(environment) with the gate first in LD_PRELOAD, or not there at all.
template <size_t Count, class Use>
int with_gate_preloaded(bool wanted, const char* gate, char* const* environment, ExecBuffer (&buffers)[Count],
                        Use use) {
  char* const* old = find_variable(environment, kPreloadPrefix);
  const char* old_list = old != nullptr ? after_prefix(*old, kPreloadPrefix) : "";
  if (find_in_list(old_list, gate) == (wanted ? old_list : nullptr)) return use(environment);

  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  const size_t gate_length = text_length(gate);
  const size_t bytes =
      (count + 2) * sizeof(char*) + sizeof kPreloadPrefix + text_length(old_list) + gate_length + 1;
  const void* frame = __builtin_frame_address(0);
  ExecBuffer* taken = nullptr;
  for (size_t i = 0; i < Count && taken == nullptr && bytes <= sizeof buffers[i].words; ++i) {
    const void* owner = nullptr;
    if (__atomic_compare_exchange_n(&buffers[i].owner, &owner, frame, false, __ATOMIC_ACQUIRE,
                                    __ATOMIC_RELAXED) ||
        owner == frame) {
      taken = &buffers[i];
    }
  }
  char** copy = taken != nullptr ? taken->words : static_cast<char**>(__builtin_alloca(bytes));

  char* variable = reinterpret_cast<char*>(copy + count + 2);
  char* list = append_text(variable, kPreloadPrefix, kPreloadPrefix + sizeof kPreloadPrefix - 1);
  // The gate comes first, so that the daemon sees it mapped before any allocator is opened.
  char* others = wanted ? append_text(list, gate, gate + gate_length) + 1 : list;
  char* end = append_without(others, old_list, gate);
  if (wanted && end != others) others[-1] = ':';
  char** out = copy;
  for (size_t i = 0; i < count; ++i) {
    if (environment + i != old) *out++ = environment[i];
  }
  if (end != list) *out++ = variable;
  *out = nullptr;
  const int result = use(copy);
  if (taken != nullptr) __atomic_store_n(&taken->owner, nullptr, __ATOMIC_RELEASE);
  return result;
}

// Takes the gate out of a process's own LD_PRELOAD, in place. Returns the variable if that leaves it empty.
inline char** remove_from_preload(const char* gate, char** environment) {
  char** variable = find_variable(environment, kPreloadPrefix);
  if (variable == nullptr) return nullptr;
  char* list = *variable + sizeof kPreloadPrefix - 1;
  // A list that does not name the gate may be in read-only memory.
  if (find_in_list(list, gate) == nullptr) return nullptr;
  const auto* end = append_without(list, list, gate);
  return end == list ? variable : nullptr;
}

// The same, but an empty variable is removed.
inline void forget_gate(const char* gate, char** environment) {
  char** variable = remove_from_preload(gate, environment);
  for (; variable != nullptr && *variable != nullptr; ++variable) variable[0] = variable[1];
}

}  // namespace allocprof::gate
