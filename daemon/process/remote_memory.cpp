#include "daemon/inject/remote_memory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "base/proc.h"

namespace allocprof::inject {
namespace {

constexpr size_t kMostCachedPages = 16 << 10;
constexpr size_t kMostObjects = 8192;

// The program's bias is wherever the kernel put its headers, less where they say that they are.
gate::ObjectPlace place_of_program(RemoteMemory& memory) {
  gate::ObjectPlace place{0, memory.auxiliary_value(AT_PHDR), memory.auxiliary_value(AT_PHNUM)};
  RemoteObject(memory, place).for_each_segment([&](const Elf64_Phdr& segment, const gate::Range&) {
    if (segment.p_type == PT_PHDR) place.bias = place.headers - segment.p_vaddr;
  });
  return place;
}

gate::ObjectPlace place_of_library(RemoteMemory& memory, uint64_t bias) {
  const auto header = memory.read<Elf64_Ehdr>(bias);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  return {bias, bias + header.e_phoff, header.e_phnum};
}

std::string read_object_name(RemoteMemory& memory, uint64_t address) {
  std::string name;
  for (uint64_t i = 0; i < PATH_MAX; ++i) {
    const char c = memory.read<char>(address + i);
    if (c == 0) break;
    name += c >= ' ' && c <= '~' ? c : '?';
    if (c == '/') name.clear();
  }
  return name.substr(0, 80);
}

}  // namespace

Result<RemoteMemory> RemoteMemory::open(pid_t pid) {
  for (const Pid thread : list_threads(pid)) {
    RemoteMemory memory;
    memory.proc_folder_ = fmt::format("/proc/{}", thread);
    auto fd = open_file(memory.proc_folder_ + "/mem", O_RDWR);
    if (!fd && (errno == EACCES || errno == EPERM)) return fail(fd.error());
    memory.auxiliary_vector_ = read_file(memory.proc_folder_ + "/auxv").value_or("");
    if (!fd || memory.auxiliary_vector_.empty()) continue;
    memory.fd_ = std::move(*fd);
    return memory;
  }
  return fail("the process has ended", ESRCH);
}

uint64_t RemoteMemory::auxiliary_value(uint64_t type) const {
  Elf64_auxv_t entry;
  for (size_t at = 0; at + sizeof entry <= auxiliary_vector_.size(); at += sizeof entry) {
    std::memcpy(&entry, &auxiliary_vector_[at], sizeof entry);
    if (entry.a_type == type) return entry.a_un.a_val;
  }
  return 0;
}

std::string RemoteMemory::read_now(uint64_t address, size_t size) const {
  std::string bytes(size, 0);
  bytes.resize(std::max<ssize_t>(pread(fd_.get(), bytes.data(), size, static_cast<off_t>(address)), 0));
  return bytes;
}

void RemoteMemory::read_cached(uint64_t address, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (pages_.size() >= kMostCachedPages) pages_.clear();
    const uint64_t offset = address % gate::kPageBytes;
    const auto [page, is_new] = pages_.try_emplace(address - offset);
    if (is_new) {
      page->second = read_now(page->first, gate::kPageBytes);
      page->second.resize(gate::kPageBytes);
    }
    const size_t count = std::min(bytes.size(), gate::kPageBytes - offset);
    std::memcpy(bytes.data(), &page->second[offset], count);
    bytes = bytes.subspan(count);
    address += count;
  }
}

Result<> RemoteMemory::write(uint64_t address, std::span<const std::byte> bytes) const {
  const ssize_t written = pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address));
  if (written == static_cast<ssize_t>(bytes.size())) return {};
  return fail_errno("cannot write to the process", written < 0 ? errno : ESRCH);
}

Result<std::vector<NamedObject>> list_objects(RemoteMemory& memory) {
  if (memory.auxiliary_value(AT_PHENT) != sizeof(Elf64_Phdr)) return fail("it is not a 64-bit program");
  if (memory.auxiliary_value(AT_BASE) == 0) return fail("it is linked statically");
  std::vector<NamedObject> objects;
  objects.push_back({"the program", RemoteObject(memory, place_of_program(memory))});
  const auto record = memory.read<r_debug>(objects.front().object.debug_record());
  if (record.r_map == nullptr) return fail("its dynamic linker shows no list of libraries", EAGAIN);
  const auto read_link = [&](const link_map* link) {
    return memory.read<link_map>(reinterpret_cast<uint64_t>(link));
  };
  size_t count = 0;
  for (link_map link = read_link(record.r_map); link.l_next != nullptr;) {
    if (++count > kMostObjects) return fail(fmt::format("it has more than {} libraries", kMostObjects));
    link = read_link(link.l_next);
    const RemoteObject object(memory, place_of_library(memory, link.l_addr));
    const std::string name = read_object_name(memory, reinterpret_cast<uint64_t>(link.l_name));
    if (object.dynamic() != 0 && object.dynamic() == reinterpret_cast<uint64_t>(link.l_ld)) {
      objects.push_back({name, object});
    } else if (record.r_state == r_debug::RT_CONSISTENT) {
      // Otherwise it is half loaded and will bind to the gate by itself, or half unloaded.
      return fail(fmt::format("the headers of {} are not where it was loaded", name), EAGAIN);
    }
  }
  return objects;
}

}  // namespace allocprof::inject
