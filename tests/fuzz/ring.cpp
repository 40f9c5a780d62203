// The ring's records, through the unwinder, the collectors and the ledgers, to a profile. The tracker itself
// is left out, since it would probe the pids that an input names.
#include <sanitizer/asan_interface.h>

#include <cmath>

#include "daemon/heap/peaks.h"
#include "daemon/ingest/collectors.h"
#include "daemon/ingest/page_recorder.h"
#include "daemon/ingest/records.h"
#include "daemon/snapshot/heap_stats_builder.h"
#include "daemon/snapshot/profile_builder.h"
#include "profile/formats/profile_file.h"
#include "proto/heap_stats.pb.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

constexpr uint64_t kLibraryBias = 0x100000;

const process::AddressSpace& ring_libraries() {
  static const process::AddressSpace space = [] {
    process::AddressSpace loaded;
    uint64_t bias = 0;
    for (const char* name : {"features.so", "debug-frame.so", "no-tables.so"})
      load_module(sample_path(name), bias += kLibraryBias, loaded);
    return loaded;
  }();
  return space;
}

// Any use of it is a finding.
capture::Programs& absent_programs() {
  alignas(capture::Programs) static std::array<std::byte, sizeof(capture::Programs)> memory;
  ASAN_POISON_MEMORY_REGION(memory.data(), memory.size());
  return *reinterpret_cast<capture::Programs*>(memory.data());
}

class Replay {
 public:
  explicit Replay(Bytes bytes) {
    for (const char* name : {"glibc", "d"}) catalog_.allocator_number(name);
    for (binary::ByteReader input(bytes); input.remaining() > 0;) {
      std::vector<std::byte> record = take_framed(input);
      if (record.size() >= sizeof(ap_header)) handle(*reinterpret_cast<ap_header*>(record.data()), record);
    }
  }

  profile::Profile profile() {
    stacks_.flush();
    targets_.pages().mapped.add_up();
    targets_.pages().resident.add_up();
    RecorderSnapshot snapshot{ledger_.snapshot(), stacks_.nodes(), images_.all(), catalog_.allocator_names(),
                              collectors_.type_names()};
    // Seeds are made from this, so the clock must not show in it.
    snapshot.start_unix_nanos = 1;
    snapshot.time_unix_nanos = 2;
    for (wire::Image& image : snapshot.images) {
      image.set_start_unix_nanos(1);
      image.set_end_unix_nanos(2);
    }
    auto stats = std::make_shared<wire::HeapStats>(
        *build_heap_stats({ledger_.peaks().snapshot(), ledger_.lifetimes().snapshot(), now_}, snapshot));
    for (auto& peak : *stats->mutable_peaks()) peak.set_unix_nanos(1);
    profile::Profile profile = ProfileBuilder().build(std::move(snapshot), stacks_.names());
    profile.stats = stats;
    return profile;
  }

 private:
  Target& target_of(Pid pid) {
    if (Target* known = targets_.find(pid)) return *known;
    Target& target = targets_.adopt(pid, 1, std::make_shared<Policy>());
    add_allocator(*target.image, "glibc");
    *target.space = ring_libraries();
    return target;
  }

  void handle(ap_header& header, std::span<const std::byte> record) {
    // No target has a say in these. Times may run backwards a little, as those of two threads do.
    now_ += header.time % kLongestStep;
    header.time = now_ - header.tid % 1024;
    if (!is_page_source(header.allocator)) header.allocator = 1 + header.allocator % 2;
    Target& target = target_of(1 + header.pid % kProcesses);
    ledger_.set_time(header.time);

    if (const auto* event = record_as<ap_allocation>(record); event && header.kind == AP_ALLOCATION) {
      allocate(target, *event, record.subspan(sizeof *event));
    } else if (const auto* freed = record_as<ap_free>(record); freed && header.kind == AP_FREE) {
      ledger_.free(target.heap, header.allocator, freed->address, freed->born_before);
    } else if (const auto* release = record_as<ap_release>(record); release && header.kind == AP_RELEASE) {
      record_release(targets_.pages(), target.heap, *release);
    } else if (const auto* fork = record_as<ap_fork>(record); fork && header.kind == AP_FORK) {
      const Pid child = 1 + fork->child_pid % kProcesses;
      if (targets_.find(child) == nullptr)
        targets_.fork(target, child, 1, (header.flags & AP_SHARES_MEMORY) != 0, header.time);
    } else if (header.kind == AP_EXEC) {
      targets_.exec(target, 1, header.time);
    } else if (header.kind == AP_EXIT) {
      targets_.end(target, wire::Image::EXITED, header.time);
    } else if (header.kind == AP_PAUSED) {
      ledger_.lose_track(target.heap);
    } else if (!is_page_source(header.allocator)) {
      collectors_.handle(target, header, record);
    }
  }

  void allocate(Target& target, const ap_allocation& event, std::span<const std::byte> stack_bytes) {
    const RecordedStack stack(event.stack, stack_bytes);
    heap::Allocation allocation{.site = {.allocator = event.header.allocator},
                                .address = event.block.address,
                                .size = event.block.size,
                                .chance = chance_of(event.block),
                                .time = event.header.time};
    collectors_.describe(target, event.header, stack.get(), allocation);
    if (is_page_source(event.header.allocator))
      return record_pages(targets_.pages(), target.heap, event, allocation.site.stack);
    ledger_.allocate(target.heap, allocation);
  }

  static constexpr Pid kProcesses = 4;
  static constexpr uint64_t kLongestStep = uint64_t{1} << 36;
  uint64_t now_ = uint64_t{1} << 56;  // After any uptime, which is when an adopted image begins.
  // Small limits, so that short inputs reach thinning and folding.
  heap::Ledger ledger_{16};
  Images images_{ledger_, {.ended_images = 4, .ended_tallies = 8, .ended_heirs = 1}};
  Targets targets_{images_, ledger_, false};
  stacks::Stacks stacks_{{.max_nodes = 256}};
  Catalog catalog_{absent_programs(), {}};
  Collectors collectors_{catalog_, stacks_, ledger_};
};

ap_header ring_header(int kind, uint32_t pid, int allocator = 0) {
  return {.kind = static_cast<uint8_t>(kind),
          .allocator = static_cast<uint8_t>(allocator),
          .pid = pid,
          .time = 300'000'000};
}

// Its stack is full of addresses in each library's code.
std::string ring_allocation(uint32_t pid, const ap_block& block, int allocator = 0) {
  std::string words;
  for (const process::Mapping& library : ring_libraries().mappings()) {
    for (const binary::Symbol& function : library.module->file->find_symbols_by_prefix(""))
      if (function.is_function && function.size > 16 && words.size() < library.module->id * 24)
        words += packed(library.module->id * kLibraryBias + function.address + function.size - 2);
  }
  ap_allocation event{ring_header(AP_ALLOCATION, pid, allocator), block};
  std::memcpy(&event.stack.ip, &words[block.address / 16 % (words.size() / 8) * 8], sizeof event.stack.ip);
  event.stack.registers[6] = event.stack.registers[7] = event.stack.base[0] = 0x7000;
  event.stack.length[0] = static_cast<uint32_t>(words.size());
  return framed(packed(event) + words);
}

Seeds ring_seeds() {
  const auto record = [](const auto&... parts) { return framed(packed(parts...)); };
  const std::string fork = record(ap_fork{ring_header(AP_FORK, 0), 1});
  const std::string first = ring_allocation(0, {0x10, 100});
  std::string collected;
  for (uint64_t address = 16; address <= 320; address += 16)
    collected += record(ap_detail{ring_header(AP_DETAIL, 0, 1), {address, 16}});
  return {first + ring_allocation(0, {0x20, 64, 4096}) + fork + ring_allocation(1, {0x40, 5000}, 1) +
              record(ap_free{ring_header(AP_FREE, 0), 0x10, UINT64_MAX}) + record(ring_header(AP_EXEC, 1)) +
              record(ring_header(AP_EXIT, 1)),
          first + ring_allocation(0, {0x5000, 0x4000}, AP_FROM_MMAP) +
              ring_allocation(0, {0x6000, 0x1000}, AP_FROM_FAULT) + fork +
              record(ap_release{ring_header(AP_RELEASE, 1), 0x6000, 0x2000, 0x20000, 0x1000}),
          first + collected + fork +
              record(ring_header(AP_FATES, 1, 1), uint64_t{16}, uint64_t{33}, uint64_t{800}) +
              record(ap_pause_time{ring_header(AP_PAUSE_TIME, 0, 1), 1000, 1})};
}

bool run_ring(Bytes input) {
  const profile::Profile profile = Replay(input).profile();
  for (const profile::Sample& one : profile.samples) {
    for (const profile::Amount& amount : {one.allocated, one.live, one.unknown})
      require(std::isfinite(amount.objects + amount.bytes + amount.variance), "figures are finite");
  }
  const auto saved = profile::encode_pprof(profile).and_then(profile::decode_pprof);
  require(saved.has_value(), saved ? "" : "what is recorded can be read back: " + saved.error().message);
  return profile.stacks.size() > 3;
}

}  // namespace

profile::Profile recorded_profile() { return Replay(bytes_of(ring_seeds()[0])).profile(); }

const FuzzTarget kRing{"ring", ring_seeds, run_ring};

}  // namespace allocprof::fuzz
