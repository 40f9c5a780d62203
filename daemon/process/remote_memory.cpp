#include "daemon/process/remote_memory.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "base/proc.h"

namespace allocprof::process {
namespace {

constexpr size_t kMostCachedPages = 16 << 10;  // 64 MiB, however large the process claims its tables to be.
constexpr uint64_t kCachedPageBytes = 4096;

}  // namespace

Result<RemoteMemory> RemoteMemory::open(pid_t pid) {
  for (const Pid thread : list_threads(pid)) {
    RemoteMemory memory;
    memory.thread_ = thread;
    memory.proc_folder_ = fmt::format("/proc/{}", thread);
    auto fd = open_file(memory.proc_folder_ + "/mem", O_RDWR);
    if (!fd && (errno == EACCES || errno == EPERM)) return fail(fd.error());
    memory.auxiliary_vector_ = read_file(memory.proc_folder_ + "/auxv").value_or("");
    if (!fd || memory.auxiliary_vector_.empty()) continue;
    // In the middle of an exec, the vector has only its terminator.
    if (memory.auxiliary_vector_.size() <= sizeof(Elf64_auxv_t))
      return fail("it is starting another program", EAGAIN);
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
    const uint64_t offset = address % kCachedPageBytes;
    const auto [page, is_new] = pages_.try_emplace(address - offset);
    if (is_new) {
      page->second = read_now(page->first, kCachedPageBytes);
      page->second.resize(kCachedPageBytes);
    }
    const size_t count = std::min(bytes.size(), kCachedPageBytes - offset);
    std::memcpy(bytes.data(), &page->second[offset], count);
    bytes = bytes.subspan(count);
    address += count;
  }
}

void RemoteMemory::take_pages(RemoteMemory& earlier, uint64_t start, uint64_t end) {
  start = (start + kCachedPageBytes - 1) & -kCachedPageBytes;
  for (size_t count = 0; start + kCachedPageBytes <= end && count < kMostCachedPages;
       start += kCachedPageBytes, ++count) {
    if (auto page = earlier.pages_.extract(start)) pages_.insert(std::move(page));
  }
}

Result<> RemoteMemory::write(uint64_t address, std::span<const std::byte> bytes) const {
  const ssize_t written = pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address));
  if (written == static_cast<ssize_t>(bytes.size())) return {};
  return fail_errno("cannot write to the process", written < 0 ? errno : ESRCH);
}

}  // namespace allocprof::process
