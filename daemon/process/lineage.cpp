#include "daemon/process/lineage.h"

namespace allocprof::process {

ImageId Lineage::add(ImageId parent) {
  nodes_.try_emplace(++last_id_);
  set_parent(last_id_, parent);
  return last_id_;
}

void Lineage::set_parent(ImageId image, ImageId parent) {
  if (!nodes_.contains(parent)) parent = 0;
  if (const ImageId old = std::exchange(nodes_.at(image).parent, parent); nodes_.contains(old)) {
    nodes_.at(old).children.erase(image);
    requeue(old);
  }
  if (parent == 0) return;
  nodes_.at(parent).children.insert(image);
  requeue(parent);
}

void Lineage::end(ImageId image) {
  nodes_.at(image).end_order = ++ends_;
  requeue(image);
}

void Lineage::requeue(ImageId image) {
  const Node& node = nodes_.at(image);
  if (node.end_order == 0) return;
  (node.children.empty() ? ended_ancestors_ : ended_leaves_).erase({node.end_order, image});
  (node.children.empty() ? ended_leaves_ : ended_ancestors_).insert({node.end_order, image});
}

void Lineage::remove(ImageId image) {
  const Node node = nodes_.at(image);
  for (const ImageId child : node.children) set_parent(child, node.parent);
  set_parent(image, 0);
  ended_leaves_.erase({node.end_order, image});
  nodes_.erase(image);
}

ImageId Lineage::parent_of(ImageId image) const { return nodes_.at(image).parent; }

bool Lineage::has_children(ImageId image) const { return !nodes_.at(image).children.empty(); }

std::optional<ImageId> Lineage::next_to_fold(size_t max_ancestors) const {
  if (ended_ancestors_.size() > max_ancestors) return ended_ancestors_.begin()->second;
  if (ended_leaves_.empty()) return std::nullopt;
  return ended_leaves_.begin()->second;
}

}  // namespace allocprof::process
