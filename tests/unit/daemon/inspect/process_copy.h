// A copy of a sleeping process's memory, which a test or the fuzzer can damage, or change while it is read.
#pragma once

#include <cstring>
#include <functional>
#include <map>

#include "daemon/inspect/memory/live_process.h"
#include "tests/system/support/memory.h"

namespace allocprof::inspect {

class ProcessCopy final : public MemorySource {
 public:
  // The command must print a line, and then sleep.
  explicit ProcessCopy(const test::Args& command, const test::Args& environment = {}) {
    test::Child child(command, {.environment = environment});
    test::await_heap(child);
    const auto process = LiveProcess::open(child.pid()).value();
    // Yama may refuse the stop to an ordinary user. Whole stacks are then roots.
    threads = process->take_snapshot({}).value_or(Snapshot()).threads;
    mappings = process->layout().value();
    files_ = process->files();
    for_each_page(mappings.pages, [&](uint64_t address) {
      process->read(address, std::as_writable_bytes(std::span(pages[address])));
    });
  }

  uint64_t& word(uint64_t address) { return pages.at(page_of(address))[address % kPageSize / kWordBytes]; }

  Result<Layout> layout() override {
    return has_ended ? Result<Layout>(fail("it has ended", ESRCH)) : mappings;
  }
  bool is_alive() override { return !has_ended; }
  bool read(uint64_t address, std::span<std::byte> bytes) override {
    if (before_read) before_read(address);
    for (size_t done = 0; done < bytes.size(); done += kPageSize) {
      has_read_absent_page |= !mappings.pages.contains(address + done);
      const auto page = pages.find(address + done);
      if (has_ended || page == pages.end()) return false;
      std::memcpy(&bytes[done], page->second.data(), kPageSize);
    }
    return true;
  }
  const std::vector<LoadedFile>& files() override { return files_; }
  bool read_constant(uint64_t address, std::span<std::byte> bytes) override {
    const LoadedFile* file = file_at(address);
    const auto offset =
        file && file->elf() ? file->elf()->offset_of_address(address - file->bias) : std::nullopt;
    return offset && file->elf()->read_into(*offset, bytes);
  }
  uint64_t processor_nanos() override { return before_read ? ++nanos_ : 0; }
  // No page is copied, as when a process has more busy ones than a stop has time for.
  Result<Snapshot> take_snapshot(std::span<const RangeSet>) override { return Snapshot{threads}; }
  uint64_t longest_pause_nanos() override { return 0; }
  std::vector<uint64_t> words_in_kernel() override { return {}; }

  Layout mappings;
  std::map<uint64_t, Page> pages;
  std::vector<ThreadState> threads;
  std::function<void(uint64_t address)> before_read;  // If it is set, the process counts as running.
  bool has_ended = false;
  bool has_read_absent_page = false;

 private:
  std::vector<LoadedFile> files_;
  uint64_t nanos_ = 0;
};

}  // namespace allocprof::inspect
