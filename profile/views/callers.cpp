#include "profile/views/callers.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "profile/model/summary.h"
#include "profile/views/tally.h"

namespace allocprof::profile {
namespace {

class CallerTree {
 public:
  CallerTree(const wire::Query& query, SiteFinder& sites)
      : query_(query),
        sites_(sites),
        opened_(query.callers().opened().begin(), query.callers().opened().end()) {}

  void add(const Group& stack) {
    const uint32_t leaf = stack.sample->stack;
    numbers_.Clear();
    sites_.append_frame_numbers(leaf, numbers_, frames_);
    int at = 0;
    while (at < numbers_.size() && frames_[static_cast<int>(numbers_[at])].wrapper()) ++at;
    uint32_t node = child_of(0, sites_.key(leaf, wire::BY_SITE));
    while (true) {
      Node& reached = nodes_[node];
      if (!reached.sums.sample || stack.live.bytes > reached.largest) {
        reached.sums.sample = stack.sample;
        reached.largest = stack.live.bytes;
        if (at < numbers_.size()) reached.frame = static_cast<int>(numbers_[at]);
      }
      reached.sums.live += stack.live;
      reached.sums.allocated += stack.allocated;
      reached.sums.windows |= stack.windows;
      if (++at >= numbers_.size()) return;
      reached.has_callers = true;
      if (!opened_.contains(reached.sums.key)) return;
      node = child_of(node, combine_keys(reached.sums.key, frame_key(numbers_[at])));
    }
  }

  void write(wire::View& view) {
    view.set_row_count(static_cast<uint32_t>(nodes_.size() - 1));
    const size_t limit = query_.limit() == 0 ? nodes_.size() : query_.limit();
    std::vector<uint32_t> pending;
    push_children(0, pending);
    while (!pending.empty() && static_cast<size_t>(view.rows_size()) < limit) {
      const uint32_t number = pending.back();
      pending.pop_back();
      push_children(number, pending);
      const Node& node = nodes_[number];
      wire::Row& row = *view.add_rows() = figures_of(node.sums);
      *row.mutable_site() = node.depth == 1 ? sites_.site(node.sums.sample->stack) : frames_[node.frame];
      row.set_depth(node.depth - 1);
      row.set_has_callers(node.has_callers);
    }
  }

  static wire::Row figures_of(const Group& sums) {
    wire::Row row;
    row.set_key(sums.key);
    *row.mutable_live() = live_figure(sums.live, sums.windows);
    *row.mutable_allocated() = allocated_figure(sums.allocated, sums.windows);
    return row;
  }

 private:
  struct Node {
    Group sums;
    double largest = 0;  // The live bytes of `sums.sample`'s stack.
    int frame = 0;
    uint32_t depth = 0;
    bool has_callers = false;
    std::vector<uint32_t> children;
  };

  uint32_t child_of(uint32_t parent, uint64_t key) {
    const auto [entry, added] = by_key_.try_emplace(key, nodes_.size());
    if (added) {
      nodes_.push_back({.sums = {.key = key}, .depth = nodes_[parent].depth + 1});
      nodes_[parent].children.push_back(entry->second);
    }
    return entry->second;
  }

  // It depends on the text alone, so that a row stays open from one answer to the next.
  uint64_t frame_key(uint32_t number) {
    frame_keys_.resize(frames_.size());
    uint64_t& key = frame_keys_[number];
    const wire::Frame& frame = frames_[static_cast<int>(number)];
    if (key == 0)
      key = combine_keys(combine_keys(text_key(frame.function()), text_key(frame.file())), frame.line());
    return key;
  }

  // The first to be listed goes last, since `pending` is a stack.
  void push_children(uint32_t parent, std::vector<uint32_t>& pending) {
    std::vector<uint32_t>& children = nodes_[parent].children;
    std::ranges::sort(children, {}, [this](uint32_t child) {
      const Group& sums = nodes_[child].sums;
      const Amount live = sums.windows.is_live_unknown() ? Amount{} : sums.live;
      const wire::Order order = query_.order();
      const double measure = order == wire::LIVE_COUNT                     ? live.objects
                             : order == wire::ALLOC_COUNT                  ? sums.allocated.objects
                             : order == wire::ALLOC || order == wire::RATE ? sums.allocated.bytes
                                                                           : live.bytes;
      return std::tuple(measure, live.bytes, sums.allocated.bytes, sums.key);
    });
    pending.insert(pending.end(), children.begin(), children.end());
  }

  const wire::Query& query_;
  SiteFinder& sites_;
  absl::flat_hash_set<uint64_t> opened_;
  std::vector<Node> nodes_ = std::vector<Node>(1);  // The first is the parent of the sites.
  absl::flat_hash_map<uint64_t, uint32_t> by_key_;
  google::protobuf::RepeatedPtrField<wire::Frame> frames_;
  google::protobuf::RepeatedField<uint32_t> numbers_;
  std::vector<uint64_t> frame_keys_;
};

}  // namespace

wire::View view_callers(const Scope& scope, const wire::Query& query, SiteFinder& sites) {
  wire::Query by_stack = query;
  by_stack.set_by(wire::BY_STACK);
  const Tally stacks = tally(scope, by_stack, sites);
  CallerTree tree(query, sites);
  for (const Group& stack : stacks.groups) tree.add(stack);

  wire::View view;
  view.set_by(wire::BY_SITE);
  tree.write(view);
  *view.mutable_total() = CallerTree::figures_of(stacks.total);
  *view.mutable_summary() = summarize(scope);
  if (view.summary().has_known_live())
    *view.mutable_summary()->mutable_known_live() = to_figure(stacks.known_live);
  return view;
}

}  // namespace allocprof::profile
