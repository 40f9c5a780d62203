#include "profile/model/scope.h"

#include <fmt/core.h>

#include <algorithm>

#include "profile/model/focus.h"
#include "profile/model/page_profiles.h"

namespace allocprof::profile {
namespace {

// For each distinct pid, the last image of the newest process that had it.
Result<std::vector<const wire::Image*>> last_images_of(
    const Profile& profile, const google::protobuf::RepeatedField<uint32_t>& pids) {
  std::vector<const wire::Image*> images;
  if (pids.empty()) return images;
  absl::flat_hash_map<uint32_t, const wire::Image*> newest;
  for (const wire::Image& image : profile.images) {
    const wire::Image*& known = newest[image.pid()];
    if (!known || image.id() > known->id()) known = &image;
  }
  for (const uint32_t pid : pids) {
    const auto found = newest.find(pid);
    if (found == newest.end()) {
      return fail(fmt::format("process {} is not in this profile; 'allocprof tree' lists those that are, and "
                              "'allocprof attach' adds one to a daemon",
                              pid),
                  ESRCH);
    }
    if (const wire::Image* image = std::exchange(found->second, nullptr)) images.push_back(image);
  }
  return images;
}

// What is named by pid or by id holds its blocks even if it has ended.
void select_by_name(Scope::Member& member) { member.selected = member.holds = true; }

bool has_unknown_live(const wire::Image& image, const std::string& allocator) {
  const auto& unknown = image.unknown_live_allocators();
  return std::find(unknown.begin(), unknown.end(), allocator) != unknown.end();
}

// The live heap of an image matters only if the view counts what it holds.
WindowEffects effects_on(const wire::Image& image, bool holds) {
  if (image.allocators().empty()) return {};
  const bool is_waiting = image.observation() == wire::Image::WAITING;
  const auto is_known = [&](const std::string& allocator) { return !has_unknown_live(image, allocator); };
  return {.scaled = image.coverage() < 1,
          .lower_bound = is_waiting || image.totals_are_lower_bounds(),
          .has_unknown_live = holds && (is_waiting || image.unknown_live_allocators_size() > 0),
          .has_known_live = holds && !is_waiting && std::ranges::any_of(image.allocators(), is_known)};
}

Amount unseen_in(const wire::Image& image, Kind kind) {
  // A file of the first release has only the latest interval, which may be 0 again.
  uint64_t interval = std::max<uint64_t>(image.sample_bytes(), image.was_sampled() ? 1 : 0);
  if (kind == Kind::kHeap && image.effective_sample_bytes() != 0) interval = image.effective_sample_bytes();
  return {.interval = static_cast<float>(interval), .lost = static_cast<float>(image.lost_events())};
}

}  // namespace

Result<Scope> Scope::create(const Profile& profile, const wire::Selection& selection) {
  if (!is_of_kind(profile, selection))
    return fail("that cannot be shown for this --profile; use 'top' or 'export'");
  if (selection.real_sizes() && !profile.knows_waste)
    return fail("this profile has no real sizes, as another tool wrote or rewrote it; leave out --size real",
                ENODATA);
  // Anyone may send a selection, and each glob is tried on every function.
  constexpr int kMaxGlobs = 64;
  constexpr size_t kMaxGlobBytes = 4096;
  if (selection.skip_size() > kMaxGlobs || std::ranges::any_of(selection.skip(), [](const std::string& glob) {
        return glob.size() > kMaxGlobBytes;
      }))
    return fail("--skip takes at most 64 globs of 4096 bytes; let one glob cover several names");
  Scope scope;
  scope.selection_ = selection;
  scope.profile_ = &profile;
  if (!selection.focus().empty()) scope.in_focus_ = stacks_through(profile, selection.focus());
  const bool whole = selection.pids().empty() && selection.trees().empty() && selection.images().empty();
  scope.with_ended_ = selection.with_ended();
  scope.real_sizes_ = selection.real_sizes();
  scope.unlisted_ = {nullptr, whole, whole};
  scope.unlisted_.unseen.interval = static_cast<float>(profile.sample_bytes);
  for (const wire::Image& image : profile.images)
    scope.members_[image.id()] = {
        .image = &image, .selected = whole, .unseen = unseen_in(image, profile.kind)};

  if (auto selected = scope.select_named(); !selected) return fail(selected.error());

  for (const wire::Image& image : profile.images) {
    Member& member = scope.members_[image.id()];
    if (!member.selected) continue;
    member.holds |= scope.with_ended_ || member.running();
    // Pages are not seen through uprobes, so windows leave their profiles whole.
    if (profile.kind == Kind::kHeap) member.windows = effects_on(image, member.holds);
    scope.images_.push_back(&image);
  }
  scope.with_ended_ |= !selection.pids().empty();

  for (const std::vector<uint32_t>& holders : profile.holder_sets) {
    uint32_t& first = scope.first_holders_.emplace_back(0);
    for (const uint32_t id : holders) {
      const Member& member = scope.member(id);
      if (!member.holds) continue;
      if (first == 0 || member.running()) first = id;
      if (member.running()) break;
    }
  }
  return scope;
}

// Anyone may send a selection, so each entry and each image is visited once, however often it is named.
Result<> Scope::select_named() {
  const auto trees = last_images_of(*profile_, selection_.trees());
  if (!trees) return fail(trees.error());
  std::vector<uint32_t> roots;
  for (const wire::Image* image : *trees) {
    while (const wire::Image* former = replaced_by(*image)) image = former;
    roots.push_back(image->id());
  }
  select_trees(std::move(roots));

  const auto processes = last_images_of(*profile_, selection_.pids());
  if (!processes) return fail(processes.error());
  for (const wire::Image* last : *processes) {
    for (const wire::Image* image = last; image; image = replaced_by(*image))
      select_by_name(members_[image->id()]);
  }
  for (const uint32_t id : selection_.images()) {
    const auto found = members_.find(id);
    if (found == members_.end())
      return fail("that process has ended, and now counts under its parent", ESRCH);
    select_by_name(found->second);
  }
  return {};
}

// Returns the image that the same process ran before its exec, or null.
const wire::Image* Scope::replaced_by(const wire::Image& image) const {
  if (image.origin() != wire::Image::EXEC || image.parent() >= image.id()) return nullptr;
  const wire::Image* former = member(image.parent()).image;
  return former && former->pid() == image.pid() ? former : nullptr;
}

void Scope::select_trees(std::vector<uint32_t> roots) {
  if (roots.empty()) return;
  absl::flat_hash_map<uint32_t, std::vector<uint32_t>> children;
  for (const wire::Image& image : profile_->images) children[image.parent()].push_back(image.id());
  while (!roots.empty()) {
    const uint32_t id = roots.back();
    roots.pop_back();
    if (std::exchange(members_[id].selected, true)) continue;
    const std::vector<uint32_t>& below = children[id];
    roots.insert(roots.end(), below.begin(), below.end());
  }
}

const Scope::Member& Scope::member(uint32_t image_id) const {
  const auto found = members_.find(image_id);
  return found == members_.end() ? unlisted_ : found->second;
}

WindowEffects Scope::window_effects(const Member& member, const Sample& sample) const {
  if (!member.image || member.image->unknown_live_allocators().empty() || member.windows.is_live_unknown())
    return member.windows;
  if (!has_unknown_live(*member.image, profile_->labels[sample.allocator]))
    return {.has_known_live = member.windows.has_known_live};
  WindowEffects effects = member.windows;
  effects.has_known_live = false;
  return effects;
}

Amount Scope::unseen(const Sample& sample) const {
  // The image that allocated a block may be forgotten while a child still holds it.
  const bool is_orphan = sample.image == 0 && sample.holders != 0;
  Amount doubt = member(is_orphan ? first_holders_[sample.holders] : sample.image).unseen;
  if (const float own = std::max(sample.allocated.interval, sample.live.interval); own > 0)
    doubt.interval = own;
  return doubt;
}

// A site's blocks are likely to be wrong the same way, so their errors add up rather than cancel. The error
// bar is the estimated waste, and at least a quarter of the size, which is the widest step between size
// classes.
Amount Scope::sized(const Sample& sample, const Amount& amount) const {
  Amount result = resized(amount);
  result.allow_for(unseen(sample));
  if (is_size_estimated(sample)) {
    const double deviation = std::max(amount.waste, amount.bytes / 4) / kDeviationsIn95Percent;
    result.variance += deviation * deviation;
  }
  return result;
}

Scope::Share Scope::share(const Sample& sample) const {
  if (!is_in_focus(sample.stack)) return {};
  const Member& own = member(sample.image);
  Share share{.allocator = own.selected ? &own : nullptr};
  if (sample.ended && !with_ended_) return share;
  if (sample.holders == 0) {
    if (own.holds) share.holder = &own;
  } else if (const uint32_t first = first_holders_[sample.holders]; first != 0) {
    // A running holder goes before an ended one; among equals, the one that allocated.
    const Member& other = member(first);
    const bool own_first = own.holds && (own.running() || !other.running()) &&
                           std::ranges::binary_search(profile_->holder_sets[sample.holders], sample.image);
    share.holder = own_first ? &own : &other;
  }
  return share;
}

}  // namespace allocprof::profile
