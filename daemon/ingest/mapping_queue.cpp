#include "daemon/ingest/mapping_queue.h"

#include <algorithm>

#include "base/clock.h"

namespace allocprof::ingest {

using RecordKind = MappingQueue::Change::Kind;

void MappingQueue::add(Pid pid, Change change) {
  latest_ = std::max(latest_, change.time);
  // Each CPU has its own buffer, so a record can arrive after a later one.
  std::deque<Change>& queue = waiting_[pid];
  const auto place = std::ranges::upper_bound(queue, change.time, {}, &Change::time);
  queue.insert(place, std::move(change));
}

void MappingQueue::apply_waiting(const ImagePointer& image, uint64_t time) {
  const auto found = waiting_.find(image->pid);
  if (found == waiting_.end()) return;
  std::deque<Change>& queue = found->second;
  // An exec's mappings come before its event in the ring, and belong to the next image.
  for (; !queue.empty() && queue[0].time <= time && queue[0].kind != RecordKind::kExec; queue.pop_front()) {
    if (queue[0].kind == RecordKind::kMapping) {
      if (image->space->map(queue[0].mapping))
        facts_.emplace_back(Mapped{image, queue[0].mapping, queue[0].time});
    } else {
      image->comm = queue[0].name;
    }
  }
  if (queue.empty()) waiting_.erase(found);
}

bool MappingQueue::advance_past_exec(const ImagePointer& image, uint64_t time) {
  const auto found = waiting_.find(image->pid);
  if (found == waiting_.end()) return false;
  std::deque<Change>& queue = found->second;
  const auto last_exec = std::find_if(queue.rbegin(), queue.rend(), [&](const Change& change) {
    return change.kind == RecordKind::kExec && change.time <= time;
  });
  const bool was_recorded = last_exec != queue.rend();
  queue.erase(queue.begin(), last_exec.base());
  apply_waiting(image, time);
  return was_recorded && !image->space->mappings().empty();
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
    const ImagePointer& image = images_.find(pid);
    const auto is_stale = [&](const Change& change) {
      return change.time + kPatience < time && (!image || change.kind == RecordKind::kExec);
    };
    if (std::deque<Change>& queue = waiting_.at(pid); is_stale(queue[0])) std::erase_if(queue, is_stale);
    if (image) apply_waiting(image, time);
    discard_before(pid, 0);
  }
}

}  // namespace allocprof::ingest
