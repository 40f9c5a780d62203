#include "daemon/pipeline.h"

#include <fmt/core.h>

#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/heap/peaks.h"
#include "daemon/own_memory.h"

namespace allocprof {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

stacks::Stacks::Options stack_options() {
  const char* urls = getenv("DEBUGINFOD_URLS");
  return {.worker_command = {"/proc/self/exe", "--symbol-worker"},
          .debuginfod_urls = urls != nullptr ? urls : ""};
}

// A record is still being written, by a thread that may need this CPU to finish it.
void yield_to_writer() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

}  // namespace

Pipeline::Pipeline(std::unique_ptr<capture::Kernel> opened, std::optional<capture::Mechanism> mechanism,
                   const RecorderOptions& options, Mailbox& mailbox,
                   std::function<void(const std::string&)> announce)
    : kernel(std::move(opened)),
      ledger(options.max_live_blocks),
      stacks(stack_options()),
      images(ledger, {}),
      reader(images, ledger, stacks, registry, profile::kEstimatedSizeType),
      timeline(profile::kMaxTimelinePoints),
      observer(
          *kernel, modules, registry, *this,
          {mechanism, options.only_files,
           [&mailbox](std::function<void()> job) { mailbox.post(std::move(job)); }, std::move(announce)}),
      selection(kernel->programs(), modules, observer),
      pages(*kernel, images, mailbox, options.profiles),
      mailbox_(mailbox) {}

process::ImagePointer Pipeline::adopt(Pid pid, Pid parent) {
  const uint64_t now = monotonic_nanos();
  reader.mappings().discard_before(pid, now);
  const process::ImagePointer& known = images.find(parent);
  process::ImagePointer image =
      images.adopt(process::Image::Origin::kAttach, known ? known->id : 0, pid, now);
  image->growth.seen_from = process::Growth::kNotYet;
  return image;
}

void Pipeline::end(process::Image& image, process::Image::End how, uint64_t time) {
  images.end(image, how, time);
}

void Pipeline::thin_out(process::Image& image, const std::set<uint8_t>& allocators, size_t most) {
  image.was_sampled |= ledger.thin_out(image.heap, allocators, most);
}

void Pipeline::lose_track(const process::Image& image, uint8_t allocator) {
  ledger.lose_track(image.heap, allocator);
}

std::vector<uint64_t> Pipeline::live_blocks(const process::Image& image,
                                            const std::set<uint8_t>& allocators) {
  return ledger.live_addresses(image.heap, allocators);
}

// Files are opened at once, since the process may be about to exit.
void Pipeline::queue_mappings() {
  using Kind = capture::SidebandRecord::Kind;
  using Change = ingest::MappingQueue::Change;
  bool has_lost_some = false;
  for (capture::SidebandRecord& record : kernel->sideband().drain()) {
    has_lost_some |= record.kind == Kind::kLost;
    if (record.kind == Kind::kLost || record.pid == 0) continue;
    Change change{.time = record.time};
    if (record.kind == Kind::kMapping) {
      const process::MappedRange range{
          record.start, record.start + record.length, record.file_offset, record.device,
          record.inode, std::move(record.text),       record.time};
      change.mapping = {range.start, range.end, range.file_offset, modules.of_mapping(record.pid, range)};
    } else {
      change.kind = record.kind == Kind::kExec ? Change::Kind::kExec : Change::Kind::kRename;
      change.name = printable(record.text);
    }
    reader.mappings().add(record.pid, std::move(change));
  }
  lost_mapping_batches_ += has_lost_some ? 1 : 0;
}

void Pipeline::pass_on_facts() {
  using namespace ingest;
  const Overloaded pass_on{
      [&](const Forked& fact) { observer.on_fork(fact.parent, fact.child, fact.event); },
      [&](const Executed& fact) {
        observer.on_exec(fact.former, fact.image, fact.header, fact.former_usage, fact.has_mappings);
      },
      [&](const Exited& fact) {
        observer.on_exit(*fact.image, fact.usage, fact.time);
        if (fact.image->oom_killed) eventfd_write(oom_kills_.get(), 1);
      },
      [&](const MainThreadExited& fact) { observer.on_main_thread_exit(*fact.image); },
      [&](const Mapped& fact) { observer.on_mapping(*fact.image, fact.mapping, fact.time); },
      [&](const UsageReported& fact) { observer.on_usage(*fact.image, fact.report); },
      [&](const GateNoticed& fact) { observer.on_gate_notice(*fact.image, fact.notice); },
      [&](const UnknownImage& fact) {
        observer.recover(fact.header.pid, fact.header.generation, fact.header.time);
      },
      [&](const CandidateChanged& fact) { selection.on_changed(fact.pid); },
      [&](const SamplerReported& fact) {
        observer.on_sampler_report(*fact.image, fact.module, *fact.sampler, fact.record);
      },
      [&](const ProbesRetired& fact) { observer.on_probes_retired(*fact.image, fact.module, fact.roles); },
  };
  for (const Fact& fact : reader.take_facts()) std::visit(pass_on, fact);
}

// `end` and `time` were noted before the mappings are drained, so every mapping that an event needs is there.
bool Pipeline::read_up_to(uint64_t position, uint64_t end, uint64_t time) {
  queue_mappings();
  const auto count = [this](std::span<const std::byte> record) { return reader.count(record); };
  for (bool has_reached = false; !has_reached; pass_on_facts()) {
    has_reached = kernel->ring().consume(position, count);
    if (!has_reached && !reader.has_facts()) return false;
  }
  if (position != end) return false;
  caught_up_time_ = time;
  reader.mappings().advance_all(time);
  growth.note_counted(time);
  pass_on_facts();
  if (std::exchange(repaired_mapping_batches_, lost_mapping_batches_) != lost_mapping_batches_)
    observer.rescan_all(time);
  repair_lineage();
  return true;
}

bool Pipeline::read_some() {
  // A few milliseconds' work, so that windows close on time.
  constexpr uint64_t kBatchBytes = uint64_t{1} << 20;
  const uint64_t time = monotonic_nanos(), start = kernel->ring().start(), end = kernel->ring().end();
  if (read_up_to(std::min(end, start + kBatchBytes), end, time)) return reader.mappings().has_any_since(time);
  if (kernel->ring().start() == start) yield_to_writer();
  return true;
}

void Pipeline::catch_up() {
  const uint64_t time = monotonic_nanos(), end = kernel->ring().end();
  while (!read_up_to(end, end, time)) yield_to_writer();
  read_late_types(time);
}

// For the blocks that were allocated before `time`.
void Pipeline::read_late_types(uint64_t time) {
  for (const auto& [pid, image] : images.running()) {
    if (!reader.collectors().awaits_types(*image, time)) continue;
    if (auto memory = process::RemoteMemory::open(static_cast<pid_t>(pid)))
      reader.collectors().read_types(*image, time, *memory);
  }
}

// Compares the images with the kernel programs' table of processes, if forks, execs or exits have been lost.
void Pipeline::repair_lineage() {
  const uint64_t losses = kernel->programs().globals().losses[AP_LOST_LINEAGE];
  if (std::exchange(repaired_lineage_losses_, losses) == losses) return;
  std::map<Pid, uint32_t> tracked, vanished;  // To the generation.
  for (const Pid pid : kernel->programs().tracked_pids()) {
    if (const auto process = kernel->programs().process(pid)) tracked[pid] = process->generation;
  }
  for (const auto& [pid, image] : images.running()) {
    if (!tracked.contains(pid)) vanished[pid] = image->generation;
  }
  // As a job, since whatever the ring holds now may still explain a difference.
  mailbox_.post([this, tracked, vanished, now = monotonic_nanos()] {
    for (const auto& [pid, generation] : vanished) observer.end_unseen(pid, generation, now);
    for (const auto& [pid, generation] : tracked) observer.recover(pid, generation, now);
  });
}

// While events wait in the ring, the ledger is of an earlier time. A point must say so, to line up with the
// peak.
void Pipeline::extend_timeline() {
  const uint64_t time = std::max(caught_up_time_, reader.latest_time());
  if (!timeline.is_due(time, images.running().size())) return;
  // RSS can only be read as it is now, so a point from long ago has none.
  const bool is_recent = monotonic_nanos() < time + 250 * kMillisecond;
  std::vector<Pid> pids;
  for (const auto& [pid, image] : images.running()) {
    if (is_recent && !image->is_hidden() && !image->shares_heap()) pids.push_back(pid);
  }
  timeline.add(time, ledger.peaks().live_bytes(), pids);
}

void Pipeline::tick(uint64_t now) {
  extend_timeline();
  // A busy thread sends its types itself, well within this time.
  read_late_types(now - 200 * kMillisecond);
  titles_.tick(images.running());
  growth.tick();
  stacks.flush();
  observer.tick(now);
  if (++ticks_ % 4 != 0) return;
  for (const Pid pid : selection.tick()) {
    if (const process::ImagePointer& image = images.find(pid)) image->read_cgroup();
  }
  pages.tick(now);
  observer.release_unused(now);
  modules.release_unused(now);
  reader.collectors().forget_ended_images(images.running());
  if (ticks_ % 40 == 0) return_free_pages();
}

wire::Health Pipeline::health() const {
  constexpr std::array<const char*, AP_LOSS_KINDS> kReasons{
      "allocations (ring full)",         "frees (ring full)",      "forks, execs and exits (ring full)",
      "allocations (thread table full)", "processes (table full)", "blocks of collectors (table full)"};
  const ap_globals& globals = kernel->programs().globals();
  wire::Health health;
  const auto count = [&](const char* reason, uint64_t events) {
    if (events == 0) return;
    (*health.mutable_losses())[reason] = events;
    health.set_lost_events(health.lost_events() + events);
  };
  for (size_t kind = 0; kind < kReasons.size(); kind++) count(kReasons[kind], globals.losses[kind]);
  count("batches of mappings (buffer full)", lost_mapping_batches_);
  count("allocations (the gate's table full)", reader.dropped_samples());
  count("processes (could not attach)", selection.failed_attaches());
  if (const uint64_t shortened = globals.shortened_stacks) {
    health.add_warnings(fmt::format(
        "{} stacks were cut short because the ring was nearly full; raise --ring-size.", shortened));
  }
  if (const uint64_t overflowed = stacks.overflowed_stacks())
    health.add_warnings(
        fmt::format("{} stacks were cut short because the table of stacks is full.", overflowed));
  health.set_live_table_threshold_bytes(ledger.thinning_bytes());
  return health;
}

}  // namespace allocprof
