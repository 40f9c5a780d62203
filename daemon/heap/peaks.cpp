#include "daemon/heap/peaks.h"

#include <algorithm>

namespace allocprof::heap {
namespace {

constexpr ImageId kAnyImage = UINT32_MAX;

bool table_holds(const BlockTable& table, const Block& block) {
  const Block* found = table.find(block.key);
  return found != nullptr && found->born == block.born && found->origin == block.origin;
}

// Skips whole subtrees that one of `others`, at the same place in other tables, shares.
template <class Visit>
void for_each_unshared(const BlockTable::Node* node, const std::vector<const BlockTable::Node*>& others,
                       const Visit& visit) {
  if (node == nullptr || std::ranges::find(others, node) != others.end()) return;
  for (const Block& block : node->blocks) visit(block);
  std::vector<const BlockTable::Node*> below;
  for (size_t digit = 0; digit < node->children.size(); digit++) {
    below.clear();
    for (const BlockTable::Node* other : others) {
      if (other != nullptr && !other->children.empty()) below.push_back(other->children[digit].get());
    }
    for_each_unshared(node->children[digit].get(), below, visit);
  }
}

}  // namespace

Peaks::Member* Peaks::running(ImageId image) {
  const auto found = members_.find(image);
  return found == members_.end() || !found->second.running ? nullptr : &found->second;
}

void Peaks::enter(Member& member, std::shared_ptr<Tree> tree) {
  member.tree = std::move(tree);
  for (Tree* each = member.tree.get(); each != nullptr; each = each->outer.get()) each->running++;
}

void Peaks::leave(Member& member, ImageId image) {
  for (Tree* tree = member.tree.get(); tree != nullptr; tree = tree->outer.get()) {
    tree->running--;
    if (const auto family = tree->families.find(member.family); family != tree->families.end()) {
      std::erase(family->second, image);
      if (family->second.empty()) tree->families.erase(family);
    }
  }
  member.family = 0;
}

void Peaks::open(ImageId image) {
  if (const auto [member, is_new] = members_.try_emplace(image); is_new) enter(member->second, all_);
}

void Peaks::link(ImageId image, ImageId parent, bool by_exec) {
  Member* member = running(image);
  Member* above = running(parent);
  if (member == nullptr || above == nullptr || member->is_root || member->own.bytes() != 0) return;
  if (by_exec) {
    member->is_root = std::exchange(above->is_root, false);
    // What a child holds between fork and exec is its parent's heap, and no peak of its own.
    above->own.forget_inherited(parent);
  } else if (!above->is_root && above->tree->depth < kDeepestTree) {
    above->tree = std::make_shared<Tree>(Tree{above->own, above->tree, above->tree->depth + 1, 1});
    above->is_root = true;
    if (above->family != 0) above->tree->families[above->family].push_back(parent);
  }
  leave(*member, image);
  enter(*member, above->tree);
}

void Peaks::join_family(Member& member, ImageId image) {
  if (member.family != 0) return;
  member.family = ledger_.account(image)->family;
  for (Tree* tree = member.tree.get(); tree != nullptr; tree = tree->outer.get())
    tree->families[member.family].push_back(image);
}

void Peaks::fork(ImageId parent, ImageId child) {
  open(child);
  Member* above = running(parent);
  Member* member = running(child);
  const BlockTable& blocks = ledger_.account(child)->blocks;
  if (above == nullptr || member == nullptr || blocks.root() == nullptr) return;
  join_family(*above, parent);
  join_family(*member, child);
  member->own.inherit(blocks, above->own, ledger_.thinning_bytes(), ledger_.now());
  for (Tree* tree = member->tree.get(); tree != nullptr && tree != above->tree.get();
       tree = tree->outer.get())
    shift(*tree, child, kAnyImage, amounts(1));
}

void Peaks::hold(ImageId image, const Block& block, const Amount& amount) {
  Member* member = running(image);
  if (member == nullptr) return;
  member->own.add(block, amount);
  member->own.check_for_high(block.born);
  for (Tree* tree = member->tree.get(); tree != nullptr; tree = tree->outer.get()) {
    tree->gauge.add(block, amount);
    tree->gauge.check_for_high(block.born);
  }
}

void Peaks::change_site(ImageId image, const Block& block, const Amount& amount, SiteId site) {
  Member* member = running(image);
  if (member == nullptr) return;
  member->own.change_site(block, amount, site);
  for (Tree* tree = member->tree.get(); tree != nullptr; tree = tree->outer.get())
    tree->gauge.change_site(block, amount, site);
}

bool Peaks::is_held_in(Tree& tree, ImageId family, const Block& block) const {
  std::vector<ImageId>& images = tree.families[family];
  const auto holder = std::ranges::find_if(
      images, [&](ImageId image) { return table_holds(ledger_.account(image)->blocks, block); });
  if (holder == images.end()) return false;
  // Whoever holds one shared block is likely to hold the next.
  std::iter_swap(holder, images.begin());
  return true;
}

void Peaks::release(ImageId image, const Block& block, const Amount& amount) {
  Member* member = running(image);
  if (member == nullptr) return;
  const Amount change = scaled(amount, -1);
  member->own.add(block, change);
  const bool may_be_shared =
      member->family != 0 && (block.origin != image || block.born <= ledger_.account(image)->last_fork);
  for (Tree* tree = member->tree.get(); tree != nullptr; tree = tree->outer.get()) {
    if (may_be_shared && is_held_in(*tree, member->family, block)) break;
    tree->gauge.add(block, change);
  }
}

std::function<Amount(const Block&)> Peaks::amounts(double sign) const {
  return
      [this, sign](const Block& block) { return scaled(live_amount(block, ledger_.thinning_bytes()), sign); };
}

void Peaks::shift(Tree& tree, ImageId image, ImageId below,
                  const std::function<Amount(const Block&)>& change) {
  const Account& account = *ledger_.account(image);
  std::vector<const BlockTable*> tables;
  std::vector<const BlockTable::Node*> roots;
  if (const auto family = tree.families.find(account.family); family != tree.families.end()) {
    for (const ImageId other : family->second) {
      if (other == image || other >= below) continue;
      tables.push_back(&ledger_.account(other)->blocks);
      roots.push_back(tables.back()->root());
    }
  }
  for_each_unshared(account.blocks.root(), roots, [&](const Block& block) {
    const bool is_private = block.origin == image && block.born > account.last_fork;
    if (is_private || std::ranges::none_of(tables, [&](auto* table) { return table_holds(*table, block); }))
      tree.gauge.add(block, change(block));
  });
  tree.gauge.check_for_high(ledger_.now());
}

void Peaks::end(ImageId image) {
  Member* member = running(image);
  if (member == nullptr) return;
  for (Tree* tree = member->tree.get(); tree != nullptr; tree = tree->outer.get()) {
    tree->gauge.insist_on_present();
    // A tree with nobody left can reach no new high.
    if (tree->running > 1 || tree == all_.get()) shift(*tree, image, kAnyImage, amounts(-1));
  }
  leave(*member, image);
  member->running = false;
  member->own.close();
}

void Peaks::rescale(uint64_t old_thinning_bytes) {
  const auto change = [&](const Block& block) {
    return live_amount(block, ledger_.thinning_bytes()) += scaled(live_amount(block, old_thinning_bytes), -1);
  };
  for (auto& entry : members_) {
    Member& member = entry.second;
    if (!member.running) continue;
    BlockTable::for_each(ledger_.account(entry.first)->blocks.root(),
                         [&](const Block& block) { member.own.add(block, change(block)); });
    for (Tree* tree = member.tree.get(); tree != nullptr; tree = tree->outer.get())
      shift(*tree, entry.first, entry.first, change);
  }
}

void Peaks::forget_inherited(ImageId image) {
  const auto found = members_.find(image);
  if (found == members_.end()) return;
  Member& member = found->second;
  member.own.forget_inherited(image);
  // Without its inherited blocks the tree's peak would be wrong, so it is dropped.
  if (member.is_root && member.tree->running == 0) {
    member.is_root = false;
    member.tree->gauge = {};
  }
}

void Peaks::erase(ImageId image) {
  end(image);
  members_.erase(image);
}

void Peaks::append_peaks(ImageId image, const Member& member, std::vector<Peak>& peaks) {
  peaks.push_back(member.own.peak(image, false));
  if (member.is_root) peaks.push_back(member.tree->gauge.peak(image, true));
}

std::vector<Peak> Peaks::snapshot() const {
  std::vector<Peak> peaks;
  peaks.push_back(all_->gauge.peak(0, true));
  for (const auto& [image, member] : members_) append_peaks(image, member, peaks);
  return peaks;
}

std::vector<Peak> Peaks::snapshot(std::span<const ImageId> images) const {
  std::vector<Peak> peaks;
  for (const ImageId image : images) {
    if (const auto found = members_.find(image); found != members_.end())
      append_peaks(image, found->second, peaks);
  }
  return peaks;
}

}  // namespace allocprof::heap
