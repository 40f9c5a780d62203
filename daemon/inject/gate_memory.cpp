#include "daemon/inject/gate_memory.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

namespace allocprof::inject {
namespace {

using gate::kPageBytes;
using gate::State;
using gate::Workspace;

constexpr uint64_t kFilterBytes = sizeof(Workspace) - offsetof(Workspace, filter);
constexpr uint64_t kDiscardPages = 24;  // MADV_DONTNEED_LOCKED, which works after mlockall too.
constexpr std::array<std::byte, kPageBytes> kZeroPage{};

Result<> ignore_value(const Result<uint64_t>& result) {
  return result.map([](uint64_t) {});
}

}  // namespace

bool GateMemory::is_in_use() {
  if (!target_.gate || state().workspace == 0) return false;
  const uint64_t stubs = target_.gate->address + file_.layout().stubs;
  bool is_used = std::ranges::any_of(process_.threads(), [&](const StoppedThread& thread) {
    return thread.registers.rip - stubs < gate::kRows * GATE_STUB_BYTES;
  });
  const std::string bytes = target_.memory.read_now(state().workspace, sizeof Workspace::countdowns);
  used_countdowns_.clear();
  for (size_t page = 0; page + kPageBytes <= bytes.size(); page += kPageBytes) {
    if (std::memcmp(&bytes[page], kZeroPage.data(), kPageBytes) == 0) continue;
    used_countdowns_.push_back(state().workspace + page);
    for (size_t at = page; at < page + kPageBytes; at += sizeof(gate::Countdown)) {
      gate::Countdown countdown{};
      std::memcpy(&countdown, &bytes[at], sizeof countdown);
      is_used |= countdown.table_users != 0;
    }
  }
  return is_used;
}

Result<> GateMemory::prepare(uint64_t buckets, bool is_to_be_filled) {
  const auto borrowed = BorrowedThread::borrow(process_, target_.memory, target_.objects);
  if (!borrowed) return fail(borrowed.error());
  BorrowedThread& thread = **borrowed;
  const uint64_t bytes = buckets * sizeof(gate::AddressBucket);
  return unmap_table(thread)
      .and_then([&] { return map_code(thread); })
      .and_then([&] { return map_workspace(thread); })
      .and_then([&] { return map_anonymous(thread, bytes); })
      .and_then([&](uint64_t table) {
        if (is_to_be_filled) (void)thread.call("madvise", SYS_madvise, {table, bytes, MADV_POPULATE_WRITE});
        // The other threads may have been let go, so the size must be there before the address.
        return store(&State::table, {.bucket_count = buckets}).and_then([&] {
          return store(&State::table, {.buckets = table, .bucket_count = buckets, .is_unused = 1});
        });
      });
}

Result<> GateMemory::release() {
  const auto borrowed = BorrowedThread::borrow(process_, target_.memory, target_.objects);
  if (!borrowed) return fail(borrowed.error());
  BorrowedThread& thread = **borrowed;
  if (auto unmapped = unmap_table(thread); !unmapped) return unmapped;
  (void)thread.call("madvise", SYS_madvise, {state().workspace, sizeof(Workspace), kDiscardPages});
  // Nothing writes to the filter without a table, and RLIMIT_DATA does not count read-only memory.
  return ignore_value(thread.call(
      "mprotect", SYS_mprotect, {state().workspace + offsetof(Workspace, filter), kFilterBytes, PROT_READ}));
}

Result<uint64_t> GateMemory::map_anonymous(BorrowedThread& thread, uint64_t bytes) const {
  auto address = thread.map_anonymous(bytes, MAP_NORESERVE);
  if (!address) return address;
  // Otherwise the first touch could bring in 2 MiB, shared with a neighbouring mapping.
  (void)thread.call("madvise", SYS_madvise, {*address, bytes, MADV_NOHUGEPAGE});
  // After mlockall(MCL_FUTURE) it would count against RLIMIT_MEMLOCK.
  if (target_.has_locked_memory) (void)thread.call("munlock", SYS_munlock, {*address, bytes});
  return address;
}

Result<> GateMemory::map_code(BorrowedThread& thread) {
  const GateLayout& layout = file_.layout();
  if (target_.gate) {
    // Over another recorder's copy this swaps the file, and with it the probes, but no instruction.
    if (target_.gate->is_ours) return {};
    auto mapped = thread.map_code(file_.fd(), target_.gate->address, layout.code_bytes);
    target_.gate->is_ours = mapped.has_value();
    return mapped;
  }
  const auto address = thread.map_anonymous(layout.total_bytes);
  if (!address) return fail(address.error());
  auto mapped = thread.map_code(file_.fd(), *address, layout.code_bytes);
  if (mapped) target_.gate = MappedGate{.address = *address, .bytes = layout.total_bytes, .is_ours = true};
  if (!mapped) (void)thread.call("munmap", SYS_munmap, {*address, layout.total_bytes});
  return mapped;
}

Result<> GateMemory::map_workspace(BorrowedThread& thread) {
  if (state().workspace != 0) {
    // Blocks were freed unseen since the last time, so the filter is stale.
    const uint64_t filter = state().workspace + offsetof(Workspace, filter);
    return thread.call("mprotect", SYS_mprotect, {filter, kFilterBytes, PROT_READ | PROT_WRITE})
        .and_then([&](uint64_t) {
          return ignore_value(thread.call("madvise", SYS_madvise, {filter, kFilterBytes, kDiscardPages}));
        });
  }
  const auto address = map_anonymous(thread, sizeof(Workspace));
  if (!address) return fail(address.error());
  const auto advised =
      thread.call("madvise", SYS_madvise, {*address, sizeof Workspace::countdowns, MADV_WIPEONFORK});
  if (advised) return store(&State::workspace, *address);
  (void)thread.call("munmap", SYS_munmap, {*address, sizeof(Workspace)});
  return fail(advised.error());
}

// This is each caller's first system call, so every thread is still stopped as the table is taken away.
Result<> GateMemory::unmap_table(BorrowedThread& thread) {
  if (!target_.gate || state().table.buckets == 0) return {};
  const gate::TableMapping table = state().table;
  return store(&State::switches, {}).and_then([&] { return store(&State::table, {}); }).and_then([&] {
    return ignore_value(thread.call("munmap", SYS_munmap, {table.buckets, table.bytes()}));
  });
}

Result<uint64_t> GateMemory::fill(std::span<const uint64_t> blocks, std::byte* draft) {
  gate::TableMapping mapping = state().table;
  mapping.is_unused = 0;
  mapping.adopted_blocks = blocks.size();
  if (auto stored = store(&State::table, mapping); !stored) return fail(stored.error());
  for (const uint64_t page : used_countdowns_) {
    if (auto wiped = target_.memory.write(page, kZeroPage); !wiped) return fail(wiped.error());
  }
  if (blocks.empty()) return 0;

  std::byte* buckets = draft + kFilterBytes;
  gate::AddressTable table(*reinterpret_cast<gate::AddressFilter*>(draft),
                           reinterpret_cast<gate::AddressBucket*>(buckets), mapping.bucket_count);
  uint64_t left_out = 0;
  for (const uint64_t block : blocks)
    left_out += table.insert(block) == gate::AddressTable::Insertion::kFull ? 1 : 0;
  return write_used_pages(mapping.buckets, buckets, mapping.bytes())
      .and_then([&] {
        return write_used_pages(state().workspace + offsetof(Workspace, filter), draft, kFilterBytes);
      })
      .map([&] { return left_out; });
}

// Leaves out the pages of the draft that were never touched, so that the process does not get them either.
Result<> GateMemory::write_used_pages(uint64_t address, std::byte* pages, uint64_t bytes) const {
  std::vector<unsigned char> touched((bytes + kPageBytes - 1) / kPageBytes);
  if (mincore(pages, bytes, touched.data()) != 0) return fail_errno("cannot build the gate's table");
  for (size_t page = 0; page < touched.size(); ++page) {
    const size_t first = page;
    while (page < touched.size() && (touched[page] & 1) != 0) ++page;
    if (page == first) continue;
    const size_t offset = first * kPageBytes;
    const std::span run(pages + offset, std::min(page * kPageBytes, bytes) - offset);
    if (auto written = target_.memory.write(address + offset, run); !written) return written;
  }
  return {};
}

}  // namespace allocprof::inject
