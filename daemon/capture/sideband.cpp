#include "daemon/capture/sideband.h"

#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "daemon/capture/attach_calls.h"
#include "daemon/capture/page_programs.h"

namespace allocprof::capture {
namespace {

constexpr size_t kPageBytes = 4096;

struct CommRecord {
  perf_event_header header;
  uint32_t pid, tid;
};

struct MmapRecord {
  CommRecord task;
  uint64_t start, length, file_offset;
  uint32_t major, minor;
  uint64_t inode, inode_generation;
  uint32_t protection, flags;
};

perf_event_attr timed_event() {
  perf_event_attr attributes = dummy_event();
  attributes.sample_type = PERF_SAMPLE_TIME;
  attributes.sample_id_all = 1;
  attributes.use_clockid = 1;
  attributes.clockid = CLOCK_MONOTONIC;
  // Each record wakes the daemon, which must open a short-lived program's files before they go.
  attributes.watermark = 1;
  attributes.wakeup_watermark = 1;
  return attributes;
}

// A record is its fixed part, a padded string, and the time.
template <class Fixed>
bool split_record(std::span<const std::byte> bytes, Fixed& fixed, SidebandRecord& record) {
  if (bytes.size() < sizeof fixed + sizeof record.time) return false;
  std::memcpy(&fixed, bytes.data(), sizeof fixed);
  std::memcpy(&record.time, bytes.last(sizeof record.time).data(), sizeof record.time);
  const char* text = reinterpret_cast<const char*>(bytes.data() + sizeof fixed);
  record.text.assign(text, strnlen(text, bytes.size() - sizeof fixed - sizeof record.time));
  return true;
}

}  // namespace

void decode_sideband(std::span<const std::byte> bytes, std::vector<SidebandRecord>& records) {
  using Kind = SidebandRecord::Kind;
  SidebandRecord record;
  CommRecord task{};
  if (!split_record(bytes, task, record)) return;
  record.pid = task.pid;
  if (MmapRecord map{}; task.header.type == PERF_RECORD_MMAP2 && split_record(bytes, map, record)) {
    record.kind = Kind::kMapping;
    record.start = map.start;
    record.length = map.length;
    record.file_offset = map.inode != 0 ? map.file_offset : 0;
    record.device = makedev(map.major, map.minor);
    record.inode = map.inode;
  } else if (task.header.type == PERF_RECORD_COMM && task.pid == task.tid) {
    record.kind = (task.header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0 ? Kind::kExec : Kind::kRename;
  } else if (task.header.type != PERF_RECORD_LOST) {
    return;
  }
  records.push_back(std::move(record));
}

Result<Sideband> Sideband::open(uint32_t owner) {
  Sideband sideband;
  const int cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
  sideband.buffer_bytes_ = (cpus <= 8 ? 256 : 64) * kPageBytes;
  for (int cpu = 0; cpu < cpus; cpu++) {
    auto event = open_perf_event(timed_event(), static_cast<int>(owner), cpu);
    if (!event && event.error().code == ENODEV) continue;  // Offline.
    if (!event) return fail(event.error().message + "; allow perf_event_open for this container or service");
    auto memory =
        MappedMemory::map(event->get(), 0, kPageBytes + sideband.buffer_bytes_, PROT_READ | PROT_WRITE);
    if (!memory) return fail(memory.error());
    sideband.buffers_.push_back({cpu, std::move(*event), std::move(*memory)});
  }
  return sideband;
}

Result<> Sideband::open_feeds(int thread, bool children, std::vector<Fd>& events) const {
  perf_event_attr attributes = timed_event();
  attributes.mmap = attributes.mmap2 = attributes.comm = attributes.comm_exec = 1;
  attributes.inherit = thread > 0;
  attributes.inherit_thread = thread > 0 && !children;
  for (const Buffer& buffer : buffers_) {
    auto event = open_perf_event(attributes, thread, buffer.cpu);
    if (!event) return fail(event.error());
    if (ioctl(event->get(), PERF_EVENT_IOC_SET_OUTPUT, buffer.event.get()) != 0) {
      return fail_errno("cannot redirect a perf event");
    }
    events.push_back(std::move(*event));
    // One event serves a thread on every CPU.
    if (fault_program_ < 0 || (thread > 0 && &buffer != &buffers_.front())) continue;
    auto faults = open_fault_event(fault_program_, thread, thread > 0 ? -1 : buffer.cpu, children);
    if (!faults) return fail(faults.error());
    events.push_back(std::move(*faults));
  }
  return {};
}

Result<> Sideband::watch(uint32_t thread, bool children, std::vector<Fd>& events) const {
  return open_feeds(static_cast<int>(thread), children, events);
}

Result<> Sideband::watch_everything(std::vector<Fd>& events) const { return open_feeds(-1, false, events); }

std::vector<int> Sideband::descriptors() const {
  std::vector<int> descriptors;
  descriptors.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_) descriptors.push_back(buffer.event.get());
  return descriptors;
}

std::vector<SidebandRecord> Sideband::drain() {
  std::vector<SidebandRecord> records;
  std::vector<std::byte> copy;
  for (const Buffer& buffer : buffers_) {
    auto& control = buffer.memory.as<perf_event_mmap_page>();
    const std::byte* data = buffer.memory.data() + kPageBytes;
    const uint64_t head = std::atomic_ref(control.data_head).load(std::memory_order_acquire);
    for (uint64_t at = control.data_tail; at < head; at += copy.size()) {
      const size_t offset = at % buffer_bytes_;
      copy.resize(reinterpret_cast<const perf_event_header*>(data + offset)->size);
      const size_t before_wrap = std::min(copy.size(), buffer_bytes_ - offset);
      std::memcpy(copy.data(), data + offset, before_wrap);
      std::memcpy(copy.data() + before_wrap, data, copy.size() - before_wrap);
      decode_sideband(copy, records);
    }
    std::atomic_ref(control.data_tail).store(head, std::memory_order_release);
  }
  std::ranges::sort(records, {}, &SidebandRecord::time);
  return records;
}

}  // namespace allocprof::capture
