#include "daemon/inspect/scan/marker.h"

namespace allocprof::inspect {
namespace {

// An interpreter with all its modules has tens of thousands of ways. This many take about 25 MB.
constexpr size_t kMostWays = 400'000;
constexpr size_t kHoldersShown = 3;

}  // namespace

Marker::Marker(const BlockGraph& graph) : graph_(graph), is_marked_(graph.blocks().size()) {
  for (size_t group = 0; group < graph.groups().size(); group++) {
    const Group& all = graph.groups()[static_cast<GroupNumber>(group)];
    unmarked_.push_back({all.bytes, all.blocks});
  }
  root_names_.emplace_back("(too many ways to tell apart)");
  for (const Reach reach : {Reach::kHeld, Reach::kUndecided, Reach::kLost})
    overflow_roots_[static_cast<size_t>(reach)] = add_step(kNoWay, 0, reach);
}

Marker::Way Marker::add_step(Way before, uint32_t number, Reach reach) {
  steps_.push_back({before, number, reach});
  return static_cast<Way>(steps_.size() - 1);
}

Marker::Way Marker::root(const std::string& name, Reach reach) {
  if (const auto known = roots_.find(std::pair(name, reach)); known != roots_.end()) return known->second;
  if (steps_.size() >= kMostWays && reach == Reach::kHeld) return overflow_roots_[0];
  root_names_.push_back(name);
  return roots_[{name, reach}] = add_step(kNoWay, static_cast<uint32_t>(root_names_.size() - 1), reach);
}

Marker::Way Marker::follow(Way from, GroupNumber group) {
  if (steps_[from].before != kNoWay && steps_[from].number == group) return from;
  if (const auto known = next_steps_.find({from, group}); known != next_steps_.end()) return known->second;
  const Reach reach = steps_[from].reach;
  const Way overflow = overflow_roots_[static_cast<size_t>(reach)];
  if (next_steps_.size() >= kMostWays && reach == Reach::kHeld && from != overflow)
    return follow(overflow, group);
  if (next_steps_.size() >= 2 * kMostWays && from != overflow) return follow(overflow, group);
  Way earlier = from;
  while (steps_[earlier].before != kNoWay && steps_[earlier].number != group)
    earlier = steps_[earlier].before;
  return next_steps_[{from, group}] =
             steps_[earlier].before != kNoWay ? earlier : add_step(from, group, reach);
}

void Marker::mark(Way from, Index block) {
  if (is_marked_[block]) return;
  is_marked_[block] = true;
  const Way way = follow(from, graph_.group_of(block));
  const uint64_t bytes = graph_.blocks()[block].bytes();
  steps_[way].bytes += bytes;
  steps_[way].blocks++;
  unmarked_[graph_.group_of(block)].bytes -= bytes;
  unmarked_[graph_.group_of(block)].blocks--;
  if (graph_.has_edges(block)) queue_.emplace_back(block, way);
}

// Neighbours in the queue are far apart in the tables. So it is taken in batches, whose loads overlap.
void Marker::spread() {
  constexpr ptrdiff_t kBatch = 32;
  while (!queue_.empty()) {
    const auto first = queue_.begin(), last = first + std::min(kBatch, std::ssize(queue_));
    for (auto from = first; from != last; ++from) graph_.prefetch(from->first);
    for (auto from = first; from != last; ++from) graph_.prefetch_edges(from->first);
    for (ptrdiff_t left = last - first; left > 0; left--, queue_.pop_front()) {
      const Way way = queue_.front().second;
      graph_.for_each_edge(queue_.front().first, [&](Index target) {
        if (is_marked_[target]) return;
        graph_.prefetch(target);
        targets_.emplace_back(target, way);
        if (std::ssize(targets_) == 2 * kBatch) mark_targets();
      });
    }
    mark_targets();
  }
}

void Marker::mark_targets() {
  for (const auto& [target, way] : targets_) mark(way, target);
  targets_.clear();
}

void Marker::mark_rest_as_lost() {
  const Index count = graph_.blocks().size();
  std::vector<bool> is_pointed_to(count);
  for (Index block = 0; block < count; block++) {
    if (!is_marked_[block]) graph_.for_each_edge(block, [&](Index target) { is_pointed_to[target] = true; });
  }
  const Way nothing = root(kNothing, Reach::kLost), cycle = root(kCycle, Reach::kLost);
  for (const Way from : {nothing, cycle}) {
    for (Index block = 0; block < count; block++) {
      if (from == nothing ? is_pointed_to[block] : !graph_.has_edges(block)) continue;
      mark(from, block);
      spread();
    }
  }
}

Holder Marker::holder_at(Way way) const {
  Holder holder{.bytes = steps_[way].bytes};
  for (way = steps_[way].before; steps_[way].before != kNoWay; way = steps_[way].before)
    holder.path.push_back(graph_.groups()[static_cast<GroupNumber>(steps_[way].number)].name());
  holder.path.push_back(root_names_[steps_[way].number]);
  std::ranges::reverse(holder.path);
  return holder;
}

std::vector<Marker::GroupReach> Marker::summarize() const {
  std::vector<Way> ways;
  for (Way way = 0; way < steps_.size(); way++) {
    if (steps_[way].before != kNoWay) ways.push_back(way);
  }
  std::ranges::sort(ways, std::greater(), [this](Way way) { return steps_[way].bytes; });
  std::vector<GroupReach> groups(graph_.groups().size());
  for (const Way way : ways) {
    const Step& step = steps_[way];
    GroupReach& group = groups[step.number];
    group.bytes[static_cast<size_t>(step.reach)] += step.bytes;
    group.blocks[static_cast<size_t>(step.reach)] += step.blocks;
    std::vector<Holder>& holders = step.reach == Reach::kLost ? group.lost_holders : group.holders;
    if (holders.size() < kHoldersShown) holders.push_back(holder_at(way));
  }
  return groups;
}

}  // namespace allocprof::inspect
