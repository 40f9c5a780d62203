#include "profile/views/lineage.h"

#include "profile/model/summary.h"
#include "profile/views/tally.h"

namespace allocprof::profile {
namespace {

struct Descendant {
  const wire::Image* image = nullptr;
  uint32_t depth = 0;
};

std::vector<Descendant> depth_first(const Scope& scope) {
  absl::flat_hash_map<uint32_t, std::vector<const wire::Image*>> unvisited_children;
  for (const wire::Image* image : scope.images()) unvisited_children[image->parent()].push_back(image);

  std::vector<Descendant> order;
  absl::flat_hash_map<uint32_t, bool> visited;
  const auto walk = [&](const wire::Image* root) {
    for (std::vector<Descendant> pending{{root, 0}}; !pending.empty();) {
      const Descendant next = pending.back();
      pending.pop_back();
      if (std::exchange(visited[next.image->id()], true)) continue;
      order.push_back(next);
      const auto children = std::move(unvisited_children[next.image->id()]);
      for (auto child = children.rbegin(); child != children.rend(); ++child) {
        pending.push_back({*child, next.depth + 1});
      }
    }
  };
  for (const wire::Image* image : scope.images()) {
    const Scope::Member& parent = scope.member(image->parent());
    if (!parent.image || !parent.selected) walk(image);
  }
  // A damaged file can hold a cycle, which no root leads to.
  for (const wire::Image* image : scope.images()) walk(image);
  return order;
}

}  // namespace

Result<wire::Lineage> lineage(const Profile& profile, wire::Selection selection) {
  selection.set_with_ended(true);
  const auto scope = Scope::create(profile, selection);
  if (!scope) return fail(scope.error());

  absl::flat_hash_map<uint32_t, Amount> allocated;
  for (const Sample& sample : profile.samples)
    allocated[sample.image] += scope->sized(sample, sample.allocated);
  for (const wire::Image* image : scope->images())
    allocated[image->id()].allow_for(scope->member(image->id()).unseen);
  auto held = holdings(*scope);

  wire::Lineage result;
  *result.mutable_summary() = summarize(*scope);
  for (const auto [image, depth] : depth_first(*scope)) {
    wire::Lineage::Node& node = *result.add_nodes();
    const WindowEffects& windows = scope->member(image->id()).windows;
    *node.mutable_image() = *image;
    node.set_depth(depth);
    *node.mutable_allocated() = allocated_figure(allocated[image->id()], windows);
    *node.mutable_live() = live_figure(held[image->id()], windows);
  }
  absl::flat_hash_map<uint32_t, Group> trees;
  for (int i = result.nodes_size() - 1; i >= 0; --i) {
    wire::Lineage::Node& node = *result.mutable_nodes(i);
    Group tree = trees[node.image().id()];
    tree.allocated += allocated[node.image().id()];
    tree.windows |= scope->member(node.image().id()).windows;
    *node.mutable_tree_allocated() = allocated_figure(tree.allocated, tree.windows);
    Group& above = trees[node.image().parent()];
    above.allocated += tree.allocated;
    above.windows |= tree.windows;
  }
  return result;
}

}  // namespace allocprof::profile
