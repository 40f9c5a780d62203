#include "daemon/ingest/ring_reader.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "bpf/core/size_hints.h"
#include "daemon/ingest/claims.h"
#include "daemon/ingest/pages.h"
#include "daemon/ingest/records.h"
#include "daemon/process/procfs.h"
#include "gate/notices.h"
#include "gate/python_state.h"

namespace allocprof::ingest {
namespace {

using process::Remark;

// The allocator whose block an event frees. 0, which has no blocks, for a gate that was never heard of.
uint8_t freeing_allocator(const Image& image, const ap_header& event) {
  if (event.allocator == AP_OBJECT_ALLOCATOR) return image.hand_over->object_allocator;
  return event.allocator == AP_GATE_ALLOCATOR ? image.hand_over->gate_allocator : event.allocator;
}

// Whether an allocation counts, when both the gate and the uprobes may report it.
bool is_counted(const Image& image, const ap_header& event) {
  const process::HandOver& hand_over = *image.hand_over;
  const bool is_gates_turn = hand_over.gate_allocator != 0 && event.time < hand_over.ends_at;
  if (event.allocator == AP_OBJECT_ALLOCATOR) return hand_over.object_allocator != 0;
  if (event.allocator == AP_GATE_ALLOCATOR) return is_gates_turn;
  return !is_gates_turn || !hand_over.gated_allocators[event.allocator];
}

}  // namespace

RingReader::RingReader(Images& images, heap::Ledger& ledger, stacks::Stacks& stacks,
                       runtimes::Registry& registry, std::string estimated_size_type)
    : images_(images),
      ledger_(ledger),
      registry_(registry),
      estimated_size_type_(std::move(estimated_size_type)),
      mappings_(images, facts_),
      collectors_(registry, stacks, ledger, images.pages(), facts_) {}

// Null if it is unknown. The first time for each record, the observer is asked to take it up from /proc.
const ImagePointer* RingReader::image_of(const ap_header& header, bool may_be_older) {
  const ImagePointer& image = images_.find(header.pid);
  if (image && (may_be_older || image->generation == header.generation)) return &image;
  if (!std::exchange(has_asked_for_image_, true)) facts_.emplace_back(UnknownImage{header});
  return nullptr;
}

bool RingReader::count(std::span<const std::byte> record) {
  if (has_facts()) return false;
  const auto* header = record_as<ap_header>(record);
  if (header == nullptr) return true;
  if (header->kind == AP_CANDIDATE) {
    facts_.emplace_back(CandidateChanged{header->pid});
    return true;
  }
  const auto* exec = header->kind == AP_EXEC ? record_as<ap_exec>(record) : nullptr;
  if (exec != nullptr && exec->old_generation == 0 && !images_.find(header->pid)) {
    on_exec(nullptr, *exec);
    return true;
  }
  const ImagePointer* image = image_of(*header, exec != nullptr);
  // A free has no stack, and is by far the commonest record.
  if (image != nullptr && header->kind != AP_FREE) mappings_.advance(*image, header->time);
  if (has_facts()) return false;
  has_asked_for_image_ = false;
  if (image != nullptr) count_for(*image, *header, record);
  return true;
}

void RingReader::count_for(const ImagePointer& image, const ap_header& header,
                           std::span<const std::byte> record) {
  latest_time_ = std::max<uint64_t>(latest_time_, header.time);
  if ((header.flags & AP_GUARDED) != 0 && header.kind != AP_EXEC) image->owner = 0;
  ledger_.set_time(header.time);
  switch (header.kind) {
    case AP_ALLOCATION:
      if (const auto* event = record_as<ap_allocation>(record))
        on_allocation(*image, *event, record.subspan(sizeof *event));
      break;
    case AP_FREE:
      if (const auto* event = record_as<ap_free>(record))
        ledger_.free(image->heap, freeing_allocator(*image, header), event->address, event->born_before);
      break;
    case AP_RELEASE:
      if (const auto* event = record_as<ap_release>(record))
        record_release(images_.pages(), image->heap, *event);
      break;
    // These three change the table that `image` lies in, so they get a copy.
    case AP_FORK:
      if (const auto* event = record_as<ap_fork>(record)) on_fork(ImagePointer(image), *event);
      break;
    case AP_EXEC:
      if (const auto* event = record_as<ap_exec>(record)) on_exec(ImagePointer(image), *event);
      break;
    case AP_EXIT:
      if (const auto* event = record_as<ap_exit>(record)) on_exit(ImagePointer(image), *event);
      break;
    case AP_USAGE:
      if (const auto* event = record_as<ap_report>(record)) facts_.emplace_back(UsageReported{image, *event});
      break;
    case AP_PAUSED:
    case AP_RESUMED:
      if (const auto* event = record_as<ap_window>(record)) on_window(*image, *event);
      break;
    case AP_GATE_NOTICE:
      if (const auto* event = record_as<ap_gate_notice>(record)) on_gate_notice(image, *event);
      break;
    case AP_HEAP_RELEASED:
      image->remarks.add(Remark::kHeapReleased);
      break;
    case AP_LEADER_EXIT:
      facts_.emplace_back(MainThreadExited{image});
      break;
    default:
      collectors_.handle(image, header, record);
      break;
  }
}

void RingReader::on_allocation(Image& image, const ap_allocation& event,
                               std::span<const std::byte> stack_bytes) {
  if (image.awaits_launch) return;
  const RecordedStack stack(event.stack, stack_bytes);
  const ap_block& block = event.block;
  if (is_page_source(event.header.allocator)) {
    if (is_for_gate(*image.space, images_.pages().mapped, image.heap, event)) return;
    if (event.header.allocator == AP_FROM_FAULT) claim_page(images_.pages(), image, event);
    heap::Allocation pages{.address = block.address, .size = block.size};
    collectors_.describe(image, event.header, stack.get(), pages);
    const process::Mapping* caller = image.space->find_code(collectors_.last_caller());
    return record_pages(images_.pages(), image.heap, event, pages.site.stack,
                        caller != nullptr ? caller->module->id : 0);
  }
  const uint8_t allocator = freeing_allocator(image, event.header);
  // Before the old block is freed, since some allocators keep its size.
  const runtimes::RealSize real_size = real_size_of(image, allocator, block);
  if (block.old_address != 0) ledger_.free(image.heap, allocator, block.old_address, block.started);
  if (!is_counted(image, event.header)) return;
  heap::Allocation allocation{.site = {.allocator = allocator},
                              .address = block.address,
                              .size = block.size,
                              .real_size = real_size.bytes,
                              .chance = chance_of(block),
                              .time = event.header.time,
                              .sampling = sampling_of(block)};
  // What backs a collector's heap is not counted, but it is accounted for.
  claim_block(images_.pages(), image, allocation);
  if (collectors_.describe(image, event.header, stack.get(), allocation)) {
    if (real_size.is_estimate)
      allocation.site.type =
          collectors_.intern_type({.name = estimated_size_type_, .is_size_estimated = true});
    ledger_.allocate(image.heap, allocation);
  }
  image.note_sample(block.interval, block.stratum != 0, event.header.time);
}

runtimes::RealSize RingReader::real_size_of(const Image& image, uint8_t allocator,
                                            const ap_block& block) const {
  const runtimes::SizeRule rule = registry_.size_rule(allocator);
  if ((block.alignment & AP_SIZE_IS_GIVEN) != 0) return {block.alignment & ~AP_SIZE_HINTS};
  if (rule == nullptr) return {};
  return rule({.address = block.address,
               .size = block.size,
               .alignment = block.alignment & ~AP_SIZE_HINTS,
               .word_before = block.word_before,
               .old_address = block.old_address,
               .old_real_size =
                   block.old_address == 0 ? 0 : ledger_.real_size(image.heap, allocator, block.old_address),
               .was_resized = block.old_address != 0 || (block.alignment & AP_WAS_RESIZED) != 0});
}

void RingReader::on_window(const Image& image, const ap_window& event) {
  const ap_header& header = event.header;
  const double scale = std::max(1.0, static_cast<double>(event.scales.amount) / double{AP_SCALE_ONE});
  const double added_variance = static_cast<double>(event.scales.added_variance) / double{AP_SCALE_ONE};
  for (const uint8_t allocator : {header.allocator, collectors_.tagged_allocator(header.allocator)}) {
    if (allocator == 0) continue;
    if ((header.flags & AP_MISSES_FREES) != 0) {
      ledger_.lose_track(image.heap, allocator, scale, added_variance);
    } else {
      ledger_.close_window(image.heap, allocator, scale, added_variance);
    }
    if ((header.flags & AP_OPENS_WINDOW) != 0) ledger_.open_window(image.heap, allocator);
  }
}

void RingReader::on_gate_notice(const ImagePointer& image, const ap_gate_notice& event) {
  switch (static_cast<gate::Notice>(event.notice)) {
    case gate::Notice::kSampling:
      return image->note_sampling(event.value);
    case gate::Notice::kDropped:
      dropped_samples_++;
      image->lost_events++;
      return;
    case gate::Notice::kHeapReleased:
      return image->remarks.add(Remark::kHeapReleased);
    case gate::Notice::kMissedFree:
      // A realloc that was under way at the hand-over goes around the gate, but its uprobe reports it.
      if (ledger_.holds(image->heap, image->hand_over->gate_allocator, event.value) ||
          ledger_.holds(image->heap, image->hand_over->object_allocator, event.value - gate::kObjectKey))
        image->remarks.add(Remark::kGateMissedFree);
      return;
    default:
      facts_.emplace_back(GateNoticed{image, event});
  }
}

void RingReader::on_fork(const ImagePointer& parent, const ap_fork& event) {
  const uint64_t time = event.header.time;
  if ((event.header.flags & AP_UNFOLLOWED) != 0) {
    facts_.emplace_back(Forked{parent, nullptr, event});
    facts_.emplace_back(CandidateChanged{event.child_pid});
    return;
  }
  if (const ImagePointer former = images_.find(event.child_pid)) {
    if (former->generation == event.child_generation || former == parent) return;
    former->remarks.add(Remark::kEndLost);
    images_.end(*former, Image::End::kExited, time);
    facts_.emplace_back(Exited{former, {}, time});
  }
  mappings_.discard_before(event.child_pid, time);
  const ImagePointer child =
      images_.fork(*parent, event.child_pid, (event.header.flags & AP_SHARES_MEMORY) != 0, time);
  child->generation = event.child_generation;
  collectors_.on_fork(*parent, *child);
  facts_.emplace_back(Forked{parent, child, event});
}

void RingReader::on_exec(const ImagePointer& former, const ap_exec& event) {
  const ap_header& header = event.header;
  // It was taken up from /proc after this exec.
  if (former && former->generation == header.generation) return;
  if (former && (header.flags & AP_UNFOLLOWED) != 0) {
    images_.end(*former, Image::End::kExecuted, header.time);
    facts_.emplace_back(Executed{former, nullptr, header, event.old_usage});
    facts_.emplace_back(CandidateChanged{header.pid});
    return;
  }
  const ImagePointer& parent = images_.find(event.parent_pid);
  const ImagePointer image =
      former ? images_.exec(*former, header.time)
             : images_.adopt(Image::Origin::kExec, parent ? parent->id : 0, header.pid, header.time);
  image->generation = header.generation;
  image->comm = printable({event.comm, strnlen(event.comm, sizeof event.comm)});
  image->command_line = printable(process::join_arguments(
      {event.command_line, std::min<size_t>(event.command_line_length, sizeof event.command_line)}));
  image->uid = event.uid;
  image->owner = (header.flags & AP_GUARDED) != 0 ? 0 : event.uid;
  image->read_cgroup();

  const size_t place = facts_.size();
  facts_.emplace_back(Executed{former, image, header, event.old_usage});
  const bool has_mappings = mappings_.advance_past_exec(image, header.time);
  std::get<Executed>(facts_[place]).has_mappings = has_mappings;
  facts_.emplace_back(CandidateChanged{header.pid});
}

void RingReader::on_exit(const ImagePointer& image, const ap_exit& event) {
  image->wait_status = event.wait_status;
  image->oom_killed = (event.header.flags & AP_OOM_KILLED) != 0;
  images_.end(*image, Image::End::kExited, event.header.time);
  facts_.emplace_back(Exited{image, event.usage, event.header.time});
}

}  // namespace allocprof::ingest
