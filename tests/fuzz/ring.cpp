// The ring's records, through the reader, the unwinder and the ledgers, to a profile. The reader's facts are
// dropped, since the observer would probe the pids that an input names.
#include <cmath>

#include "daemon/heap/peaks.h"
#include "daemon/ingest/pages.h"
#include "daemon/ingest/ring_reader.h"
#include "daemon/snapshot/heap_stats_builder.h"
#include "daemon/snapshot/image_message.h"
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

class Replay {
 public:
  explicit Replay(Bytes bytes) {
    for (const char* name : {"glibc", "d"}) registry_.number_of(name);
    for (binary::ByteReader input(bytes); input.remaining() > 0;) {
      std::vector<std::byte> record = take_framed(input);
      if (record.size() >= sizeof(ap_header)) handle(*reinterpret_cast<ap_header*>(record.data()), record);
    }
  }

  profile::Profile profile() {
    stacks_.flush();
    images_.pages().mapped.add_up();
    images_.pages().resident.add_up();
    RecorderSnapshot snapshot{
        ledger_.snapshot(), stacks_.nodes(), {}, registry_.names(), reader_.collectors().types()};
    for (const auto& [id, image] : images_.all())
      snapshot.images.push_back(to_message(*image, images_.parent_of(*image)));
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
  void ensure_image(Pid pid) {
    if (images_.find(pid)) return;
    const process::ImagePointer image = images_.adopt(process::Image::Origin::kAttach, 0, pid, now_);
    image->add_allocator("glibc");
    *image->space = ring_libraries();
  }

  void handle(ap_header& header, std::span<std::byte> record) {
    // No target has a say in these. Times may run backwards a little, as those of two threads do.
    now_ += header.time % kLongestStep;
    header.time = now_ - header.tid % 1024;
    if (!is_page_source(header.allocator)) header.allocator = 1 + header.allocator % 2;
    if (is_page_source(header.allocator) && header.kind != AP_ALLOCATION) header.allocator = 1;
    header.pid = kFirstPid + header.pid % kProcesses;
    ensure_image(header.pid);
    header.generation = images_.find(header.pid)->generation + (header.kind == AP_EXEC ? 1 : 0);
    if (header.kind == AP_FORK && record.size() >= sizeof(ap_fork)) {
      auto& fork = *reinterpret_cast<ap_fork*>(record.data());
      fork.child_pid = kFirstPid + fork.child_pid % kProcesses;
    }
    while (!reader_.count(record)) reader_.take_facts();
    reader_.take_facts();
  }

  static constexpr Pid kFirstPid = 1 << 23;  // Above any that the kernel gives out.
  static constexpr Pid kProcesses = 4;
  static constexpr uint64_t kLongestStep = uint64_t{1} << 36;
  uint64_t now_ = uint64_t{1} << 56;  // After any uptime, which is when an adopted image begins.
  // Small limits, so that short inputs reach thinning and folding.
  heap::Ledger ledger_{16};
  ingest::Images images_{ledger_, {.ended_images = 4, .ended_tallies = 8, .ended_heirs = 1}};
  stacks::Stacks stacks_{{.max_nodes = 256}};
  runtimes::Registry registry_;
  ingest::RingReader reader_{images_, ledger_, stacks_, registry_, profile::kEstimatedSizeType};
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
              record(ap_free{ring_header(AP_FREE, 0), 0x10, UINT64_MAX}) +
              record(ap_exec{ring_header(AP_EXEC, 1)}) + record(ap_exit{ring_header(AP_EXIT, 1)}),
          first + ring_allocation(0, {0x5000, 0x4000}, AP_FROM_MMAP) +
              ring_allocation(0, {0x6000, 0x1000}, AP_FROM_FAULT) + fork +
              record(ap_release{ring_header(AP_RELEASE, 1), 0x6000, 0x2000, 0x20000, 0x1000}),
          first + collected + fork +
              record(ring_header(AP_BLOCK_UPDATES, 1, 1), uint64_t{16}, uint64_t{33}, uint64_t{800}) +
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
