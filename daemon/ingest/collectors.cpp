#include "daemon/ingest/collectors.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "bpf/core/sampling.h"
#include "bpf/pages/page_events.h"
#include "daemon/ingest/claims.h"

namespace allocprof::ingest {
namespace {

static_assert(((AP_STACK_FOLLOWS | AP_BY_SAMPLER) & AP_GUARDED) == 0, "they share the flags of a detail");

void pass_on_remarks(const runtimes::ProcessView& process, Image& image) {
  for (const std::string& gap : process.gaps) image.remarks.add(process::Remark::kRuntimeGap, gap);
  for (const std::string& note : process.notes) image.remarks.add(process::Remark::kRuntimeNote, note);
}

bool passes_through(std::span<const stacks::UnwoundFrame> frames,
                    std::span<const binary::AddressRange> functions) {
  return std::ranges::any_of(functions, [&](const binary::AddressRange& function) {
    return std::ranges::any_of(
        frames, [&](const stacks::UnwoundFrame& frame) { return function.contains(frame.address); });
  });
}

}  // namespace

Collectors::ImageRuntimes& Collectors::runtimes_of(Image& owner) {
  ImageRuntimes& image = images_[owner.id];
  const size_t allocators = owner.allocators.size();
  if (std::exchange(image.allocators_seen, allocators) == allocators) return image;
  for (const process::Mapping& mapping : owner.space->mappings()) {
    const auto collectors = registry_.collectors_in(mapping.module->id);
    const auto bias = runtimes::bias_of(mapping);
    if (!collectors || !bias || std::ranges::count(image.runtimes, mapping.module->id, &Runtime::module) != 0)
      continue;
    for (const runtimes::Collector& collector : *collectors) {
      Runtime runtime{mapping.module->id, registry_.number_of(collector.name)};
      if (!collector.tagged_name.empty())
        tagged_allocators_[runtime.allocator] = registry_.number_of(collector.tagged_name);
      for (const auto& [start, end] : collector.backing_functions)
        runtime.backing_functions.push_back({start + *bias, end + *bias});
      if (collector.make_decoder)
        runtime.decoder = collector.make_decoder({mapping.module, *bias, runtime.allocator});
      if (collector.make_sampler != nullptr) runtime.sampler = collector.make_sampler();
      image.runtimes.push_back(std::move(runtime));
      owner.collections.try_emplace(collector.name);
    }
  }
  return image;
}

Collectors::Runtime* Collectors::runtime_of(Image& owner, uint8_t allocator) {
  std::vector<Runtime>& runtimes = runtimes_of(owner).runtimes;
  const auto found = std::ranges::find(runtimes, allocator, &Runtime::allocator);
  return found != runtimes.end() ? &*found : nullptr;
}

void Collectors::handle(const ImagePointer& owner, const ap_header& header,
                        std::span<const std::byte> record) {
  if (owner->awaits_launch) return;
  const auto* detail = reinterpret_cast<const ap_detail*>(record.data());
  if (header.kind == AP_DETAIL && record.size() >= sizeof *detail) {
    on_detail(*owner, *detail, record);
  } else if (header.kind == AP_MESSAGE && record.size() >= sizeof *detail) {
    on_message(owner, *detail, record.subspan(sizeof *detail));
  } else if (header.kind == AP_BLOCK_UPDATES) {
    const auto words = record.subspan(sizeof header);
    on_block_updates(*owner, header.allocator,
                     {reinterpret_cast<const uint64_t*>(words.data()), words.size() / sizeof(uint64_t)});
  } else if (header.kind == AP_PAUSE_TIME && record.size() >= sizeof(ap_pause_time)) {
    on_pause(*owner, *reinterpret_cast<const ap_pause_time*>(record.data()));
  } else if (header.kind == AP_SAMPLER_REPORT) {
    if (const Runtime* runtime = runtime_of(*owner, header.allocator); runtime != nullptr && runtime->sampler)
      facts_.emplace_back(
          SamplerReported{owner, runtime->module, runtime->sampler, {record.begin(), record.end()}});
  }
}

void Collectors::on_detail(Image& owner, const ap_detail& detail, std::span<const std::byte> record) {
  const ap_header& header = detail.header;
  if ((header.flags & AP_STACK_FOLLOWS) != 0)
    return runtimes_of(owner).details[header.tid].assign(record.begin(), record.end());
  if (header.allocator == owner.hand_over->ignored_pools) return;
  const ap_block& block = detail.block;
  heap::Allocation allocation{
      .site = {.allocator = allocator_of(header.allocator, block.address)},
      .address = block.address,
      .size = block.size,
      .chance = static_cast<double>(ap_chance(block.size, block.interval)) / AP_CERTAIN,
      .time = header.time};
  uint64_t interval = block.interval;
  const bool is_by_sampler = (header.flags & AP_BY_SAMPLER) != 0;
  const Runtime* runtime = runtime_of(owner, header.allocator);
  runtimes::Sampler* sampler = runtime != nullptr ? runtime->sampler.get() : nullptr;
  if (is_by_sampler) {
    const auto draw = sampler != nullptr ? sampler->weigh(block) : std::nullopt;
    if (!draw) return;
    allocation.chance = draw->chance;
    interval = draw->interval;
  }
  allocation.sampling.interval = interval;
  if (sampler != nullptr) sampler->on_block(allocation.size, allocation.chance);
  claim_block(pages_, owner, allocation);
  if (describe(owner, header, nullptr, record, allocation)) {
    if (is_by_sampler) allocation.repeats = sampler->count_repeats(allocation.site.stack);
    ledger_.allocate(owner.heap, allocation);
  }
  owner.note_sample(interval, false, header.time);
}

bool Collectors::describe(Image& owner, const ap_header& header, const stacks::CapturedStack* captured,
                          heap::Allocation& allocation) {
  if (!registry_.has_collectors() && !is_page_source(header.allocator)) {
    if (captured != nullptr) allocation.site.stack = stacks_.intern(*captured, *owner.space);
    return true;
  }
  const auto sent = runtimes_of(owner).details.extract(header.tid);
  return describe(owner, header, captured, sent ? sent.mapped() : std::span<const std::byte>(), allocation);
}

bool Collectors::describe(Image& owner, const ap_header& header, const stacks::CapturedStack* captured,
                          std::span<const std::byte> detail_record, heap::Allocation& allocation) {
  ImageRuntimes& image = runtimes_of(owner);
  runtimes::ProcessView process{owner.pid, header.tid, *owner.space, stacks_};
  runtimes::SampledBlock block{.process = process,
                               .address = allocation.address,
                               .size = allocation.size,
                               .captured = captured,
                               .frames = frames_};
  if (!detail_record.empty()) {
    ap_detail detail{};
    std::memcpy(&detail, detail_record.data(), sizeof detail);
    // The allocation that it was sent for may have been lost.
    if (detail.block.address == allocation.address) {
      block.type_word = detail.type;
      block.extra = detail_record.subspan(sizeof detail);
      allocation.kept_bytes = detail.kept_bytes;
    }
  }
  if (captured != nullptr) block.unwound = stacks_.unwind(*captured, *owner.space);
  last_caller_ = block.unwound.size() > 1 ? block.unwound[1].address : 0;
  frames_.clear();
  for (const stacks::UnwoundFrame& frame : block.unwound) frames_.push_back(frame.frame);

  // The profiles of mappings and faults keep a collector's backing, since they do not have its blocks.
  const bool is_heap = !is_page_source(header.allocator);
  uint8_t late_runtime = 0;
  const uint8_t allocator =
      header.allocator == AP_OBJECT_ALLOCATOR ? owner.hand_over->object_allocator : header.allocator;
  for (const Runtime& runtime : image.runtimes) {
    block.is_own = runtime.allocator == allocator;
    if (is_heap && !block.is_own && passes_through(block.unwound, runtime.backing_functions)) return false;
    if (runtime.decoder) runtime.decoder->describe(block);
    if (std::exchange(block.has_late_type, false)) late_runtime = runtime.allocator;
  }
  pass_on_remarks(process, owner);
  if (frames_.size() > stacks::kMaxStackDepth) {
    frames_.resize(stacks::kMaxStackDepth);
    frames_.push_back(stacks::kTruncatedFrame);
  }
  allocation.site.stack = stacks_.intern(frames_);
  allocation.site.type = intern_type(block.type);
  if (is_heap && late_runtime != 0 && allocation.site.type == 0)
    late_types_.expect(image.untyped, header.tid, late_runtime, allocation);
  return true;
}

bool Collectors::awaits_types(const Image& owner, uint64_t time) const {
  const auto image = images_.find(owner.id);
  return image != images_.end() && std::ranges::any_of(image->second.untyped, [&](const auto& entry) {
           return !entry.second.was_read && entry.second.allocation.time < time;
         });
}

void Collectors::read_types(Image& owner, uint64_t time, process::RemoteMemory& memory) {
  runtimes::ProcessView process{owner.pid, 0, *owner.space, stacks_};
  process.sees_reuse = owner.hand_over->sees_reuse;
  const auto read = [&](uint64_t address) { return memory.read<uint64_t>(address); };
  for (auto& [thread, waiting] : runtimes_of(owner).untyped) {
    const heap::Allocation& block = waiting.allocation;
    if (block.time >= time || std::exchange(waiting.was_read, true)) continue;
    if (!ledger_.holds(owner.heap, block.site.allocator, block.address) ||
        memory.read_now(block.address, 1).empty())
      continue;
    if (const auto type =
            runtime_of(owner, waiting.runtime)->decoder->read_late_type(waiting.block(), process, read))
      late_types_.settle(owner.heap, waiting, intern_type(*type));
  }
  pass_on_remarks(process, owner);
}

uint32_t Collectors::intern_type(const runtimes::BlockType& type) {
  // A target chooses the names, so these bound what it can make the daemon keep.
  constexpr size_t kMaxTypes = size_t{1} << 18, kMaxNameBytes = 1024;
  const std::string& name = type.name;
  if (name.empty()) return 0;
  if (name.size() > kMaxNameBytes) return intern_type({name.substr(0, kMaxNameBytes), type.is_approximate});
  // A target may give a type of its own the same name.
  if (type.is_size_estimated) {
    if (estimated_size_type_ == 0) {
      estimated_size_type_ = static_cast<uint32_t>(types_.size());
      types_.push_back(type);
    }
    return estimated_size_type_;
  }
  const std::string key = (type.is_approximate ? '~' : '=') + name;
  if (const auto known = type_numbers_.find(key); known != type_numbers_.end()) return known->second;
  const std::string rest = "[too many types]";
  if (types_.size() >= kMaxTypes && name != rest) return intern_type({rest});
  types_.push_back({printable(name), type.is_approximate});
  return type_numbers_[key] = static_cast<uint32_t>(types_.size() - 1);
}

void Collectors::on_message(const ImagePointer& owner, const ap_detail& detail,
                            std::span<const std::byte> bytes) {
  runtimes::ProcessView process{owner->pid, detail.header.tid, *owner->space, stacks_};
  process.uid = owner->uid;
  process.sees_reuse = owner->hand_over->sees_reuse;
  process.ran_before_attach = owner->before_attach_bytes > 0;
  runtimes::Message message{process, detail.type, bytes};
  ImageRuntimes& image = runtimes_of(*owner);
  for (Runtime& runtime : image.runtimes) {
    if (!runtime.decoder || runtime.allocator != detail.header.allocator) continue;
    if (const auto waiting = image.untyped.find(process.tid); waiting != image.untyped.end()) {
      if (const auto type = runtime.decoder->late_type(waiting->second.block(), message)) {
        late_types_.settle(owner->heap, waiting->second, intern_type(*type));
        image.untyped.erase(waiting);
      }
    }
    runtime.decoder->on_message(message);
    if (process.retired_roles == 0) continue;
    if (runtime.sampler) runtime.sampler->on_probes_retired(*owner);
    facts_.emplace_back(ProbesRetired{owner, runtime.module, process.retired_roles});
  }
  pass_on_remarks(process, *owner);
}

void Collectors::on_block_updates(Image& owner, uint8_t allocator, std::span<const uint64_t> words) {
  for (size_t at = 0; at < words.size(); at++) {
    const uint64_t address = words[at] & ~uint64_t{AP_MOVED};
    if (address == words[at]) {
      ledger_.free(owner.heap, allocator_of(allocator, address), address);
    } else if (++at < words.size()) {
      ledger_.move(owner.heap, allocator_of(allocator, address), address, words[at]);
    }
  }
}

void Collectors::on_pause(Image& owner, const ap_pause_time& pause) {
  owner.collections[registry_.names().at(pause.header.allocator)].add(
      {pause.collections, pause.nanos, pause.nanos});
}

void Collectors::on_fork(Image& parent, Image& child) {
  if (!registry_.has_collectors()) return;
  ImageRuntimes inherited;
  for (const Runtime& runtime : runtimes_of(parent).runtimes) {
    inherited.runtimes.push_back({runtime.module, runtime.allocator, runtime.backing_functions,
                                  runtime.decoder ? runtime.decoder->fork() : nullptr,
                                  runtime.sampler ? runtime.sampler->fork(child) : nullptr});
  }
  images_[child.id] = std::move(inherited);
}

void Collectors::forget_ended_images(const process::RunningImages& still_running) {
  if (images_.empty()) return;
  decltype(images_) running;
  for (const auto& [pid, image] : still_running) running.insert(images_.extract(image->id));
  images_ = std::move(running);
}

}  // namespace allocprof::ingest
