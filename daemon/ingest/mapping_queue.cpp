#include "daemon/ingest/mapping_queue.h"

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"

namespace allocprof {

using RecordKind = capture::SidebandRecord::Kind;

bool MappingQueue::add(std::vector<capture::SidebandRecord> records) {
  bool is_complete = true;
  for (capture::SidebandRecord& record : records) {
    is_complete &= record.kind != RecordKind::kLost;
    if (record.kind == RecordKind::kLost || record.pid == 0) continue;
    Change change{record.kind, record.time};
    if (record.kind == RecordKind::kMapping) {
      const process::MappedRange range{
          record.start, record.start + record.length, record.file_offset, record.device,
          record.inode, std::move(record.text),       record.time};
      change.mapping = {range.start, range.end, range.file_offset, modules_.of_mapping(record.pid, range)};
    } else {
      change.name = printable(record.text);
    }
    // Each CPU has its own buffer, so a record can arrive after a later one.
    std::deque<Change>& queue = waiting_[record.pid];
    queue.insert(std::ranges::upper_bound(queue, record.time, {}, &Change::time), std::move(change));
    latest_ = std::max(latest_, record.time);
  }
  return is_complete;
}

void MappingQueue::apply_waiting(Target& target, uint64_t time) {
  const auto found = waiting_.find(target.pid);
  if (found == waiting_.end()) return;
  std::deque<Change>& queue = found->second;
  // An exec's mappings come before its event in the ring, and belong to the next image.
  for (; !queue.empty() && queue[0].time <= time && queue[0].kind != RecordKind::kExec; queue.pop_front()) {
    if (queue[0].kind == RecordKind::kMapping) {
      prober_.on_mapping(target, queue[0].mapping, queue[0].time);
    } else {
      target.image->set_comm(queue[0].name);
    }
  }
  if (queue.empty()) waiting_.erase(found);
}

bool MappingQueue::advance_past_exec(Target& target, uint64_t time) {
  const auto found = waiting_.find(target.pid);
  if (found == waiting_.end()) return false;
  std::deque<Change>& queue = found->second;
  const auto last_exec = std::find_if(queue.rbegin(), queue.rend(), [&](const Change& change) {
    return change.kind == RecordKind::kExec && change.time <= time;
  });
  const bool was_recorded = last_exec != queue.rend();
  queue.erase(queue.begin(), last_exec.base());
  apply_waiting(target, time);
  return was_recorded && !target.space->mappings().empty();
}

void MappingQueue::discard_before(Pid pid, uint64_t time) {
  const auto found = waiting_.find(pid);
  if (found == waiting_.end()) return;
  std::erase_if(found->second, [&](const Change& change) { return change.time < time; });
  if (found->second.empty()) waiting_.erase(found);
}

void MappingQueue::advance_all(uint64_t time) {
  // Long enough for any exec to finish; what is older belongs to no target, or to an exec already seen.
  constexpr uint64_t kPatience = 5 * kSecond;
  std::vector<Pid> pids;
  for (const auto& entry : waiting_) pids.push_back(entry.first);
  for (const Pid pid : pids) {
    Target* target = targets_.find(pid);
    const auto is_stale = [&](const Change& change) {
      return change.time + kPatience < time && (target == nullptr || change.kind == RecordKind::kExec);
    };
    if (std::deque<Change>& queue = waiting_.at(pid); is_stale(queue[0])) std::erase_if(queue, is_stale);
    if (target != nullptr) apply_waiting(*target, time);
    discard_before(pid, 0);
  }
}

}  // namespace allocprof
