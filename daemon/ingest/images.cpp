#include "daemon/ingest/images.h"

#include "base/clock.h"
#include "daemon/heap/peaks.h"
#include "daemon/ingest/unseen_growth.h"

namespace allocprof::ingest {
namespace {

using process::ImageId;

// What fork and exec both leave as it was.
void copy_surroundings(const Image& from, Image& to) {
  to.comm = from.comm;
  to.command_line = from.command_line;
  to.uid = from.uid;
  to.cgroup = from.cgroup;
  to.unit = from.unit;
  to.container = from.container;
  to.is_hidden_unless_probed = from.is_hidden_unless_probed;
}

bool is_placeholder(const Image& image) { return image.pid == 0; }

}  // namespace

const ImagePointer& Images::find(Pid pid) const {
  const auto found = running_.find(pid);
  return found == running_.end() ? none_ : found->second;
}

ImagePointer Images::start(Image::Origin origin, ImageId parent, Pid pid, uint64_t time) {
  const ImageId id = lineage_.add(parent);
  ledger_.set_time(time);
  ledger_.open(id);
  auto image = std::make_shared<Image>(Image{.id = id,
                                             .pid = pid,
                                             .origin = origin,
                                             .start_unix_nanos = to_unix_nanos(time),
                                             .heap = id,
                                             .space = std::make_shared<process::AddressSpace>(),
                                             .hand_over = std::make_shared<process::HandOver>()});
  return images_[id] = image;
}

ImagePointer Images::adopt(Image::Origin origin, ImageId parent, Pid pid, uint64_t time) {
  const ImagePointer image = start(origin, parent, pid, time);
  ledger_.peaks().link(image->id, parent, false);
  return running_[pid] = image;
}

void Images::share_heap(const Image& from, const Image& to, uint64_t time) {
  ledger_.fork(from.heap, to.id, time);
  pages_.in_each(&heap::RangeLedger::fork, from.heap, to.id);
}

ImagePointer Images::fork(const Image& parent, Pid pid, bool shares_memory, uint64_t time) {
  ImagePointer child = adopt(Image::Origin::kFork, parent.id, pid, time);
  copy_surroundings(parent, *child);
  // With its parent's memory it has its parent's secrets, whichever user it goes on to become.
  child->owner = parent.owner;
  child->allocators = parent.allocators;
  child->remarks = parent.remarks.gaps_only();
  child->remarks.remove(process::Remark::kUnseenGrowth);
  child->uncovered_runtime = parent.uncovered_runtime;
  child->growth.allocator_modules = parent.growth.allocator_modules;
  child->growth.widest_interval = parent.growth.widest_interval;
  if (shares_memory) {
    child->heap = parent.heap;
    child->space = parent.space;
    child->hand_over = parent.hand_over;
  } else {
    *child->space = *parent.space;
    *child->hand_over = *parent.hand_over;
    child->before_attach_bytes = parent.before_attach_bytes;
    share_heap(parent, *child, time);
  }
  return child;
}

ImagePointer Images::exec(Image& former, uint64_t time) {
  const ImagePointer image = start(Image::Origin::kExec, former.id, former.pid, time);
  ledger_.peaks().link(image->id, former.id, true);
  copy_surroundings(former, *image);
  end(former, Image::End::kExecuted, time);
  return running_[image->pid] = image;
}

// Processes that shared the owner's memory go on with it, and the first of them becomes its owner.
void Images::pass_on_heap(const Image& owner, uint64_t time) {
  if (owner.shares_heap() || owner.space.use_count() == 1) return;
  ImageId heir = 0;
  for (const auto& [pid, other] : running_) {
    if (other->heap != owner.heap) continue;
    if (heir == 0) {
      share_heap(owner, *other, time);
      heir = other->id;
    }
    other->heap = heir;
  }
}

void Images::end(Image& image, Image::End how, uint64_t time) {
  const ImagePointer kept = images_.at(image.id);
  judge_growth(image, pages_, ledger_, time);
  running_.erase(image.pid);
  pass_on_heap(image, time);
  image.end = how;
  image.end_unix_nanos = to_unix_nanos(time);
  image.space.reset();
  image.hand_over.reset();
  if (image.is_hidden()) return discard(image.id);
  keep_ended(image, time);
}

void Images::keep_ended(Image& image, uint64_t time) {
  const ImageId id = image.id;
  ends_++;
  lineage_.end(id);
  ledger_.set_time(time);
  ledger_.end(id);
  pages_.in_each(&heap::RangeLedger::end, id);
  ended_tallies_ += ledger_.tally_count(id);

  if (image.origin == Image::Origin::kFork) ended_heirs_.push_back(id);
  if (ended_heirs_.size() > limits_.ended_heirs) {
    const ImageId oldest = ended_heirs_.front();
    ended_heirs_.pop_front();
    pages_.in_each(&heap::RangeLedger::forget_inherited, oldest);
    if (ledger_.forget_inherited(oldest))
      images_.at(oldest)->remarks.add(process::Remark::kInheritedForgotten);
  }
  // The latest stays, however large it is.
  while (lineage_.ended_count() > limits_.ended_images || ended_tallies_ > limits_.ended_tallies) {
    const auto next = lineage_.next_to_fold(limits_.ended_images / 2);
    if (!next || *next == id) break;
    fold(*next);
  }
}

// A parent that its user may see must not take on what that user may not.
Image& Images::heir_of(ImageId parent, uint32_t owner) {
  if (parent != 0) {
    Image& image = *images_.at(parent);
    if (image.owner == 0 || image.owner == owner) return image;
  }
  const auto [entry, is_new] = placeholders_.try_emplace(parent);
  if (!is_new) return *images_.at(entry->second);
  Image& placeholder = *start(Image::Origin::kAttach, parent, 0, monotonic_nanos());
  entry->second = placeholder.id;
  placeholder.comm = "[ended]";
  placeholder.end = Image::End::kExited;
  placeholder.end_unix_nanos = placeholder.start_unix_nanos;
  ledger_.end(placeholder.id);
  return placeholder;
}

void Images::fold(ImageId id) {
  const ImageId parent = lineage_.parent_of(id);
  if (const auto placeholder = placeholders_.extract(id)) fold_into(placeholder.mapped(), heir_of(parent, 0));
  fold_into(id, heir_of(parent, images_.at(id)->owner));
}

void Images::fold_into(ImageId id, Image& heir) {
  const Image& image = *images_.at(id);
  const auto ended_tallies_of = [&](const Image& one) {
    return one.end == Image::End::kRunning || is_placeholder(one) ? 0 : ledger_.tally_count(one.id);
  };
  if (is_placeholder(heir)) {
    for (const std::string& name : image.allocators) heir.add_allocator(name);
  }
  heir.folded_images += image.folded_images + (is_placeholder(image) ? 0 : 1);
  heir.was_sampled |= image.was_sampled;
  heir.lost_events += image.lost_events;
  for (const auto& [allocator, more] : image.collections) heir.collections[allocator].add(more);
  if (image.remarks.has_gaps() || image.observation.coverage < 1)
    heir.remarks.add(process::Remark::kDescendantsHadGaps);

  ended_tallies_ -= ended_tallies_of(image) + ended_tallies_of(heir);
  ledger_.fold(id, heir.id, lineage_.has_children(id));
  pages_.in_each(&heap::RangeLedger::fold, id, heir.id);
  ended_tallies_ += ended_tallies_of(heir);
  lineage_.remove(id);
  images_.erase(id);
}

void Images::discard(ImageId id) {
  if (const auto placeholder = placeholders_.extract(id))
    fold_into(placeholder.mapped(), heir_of(lineage_.parent_of(id), 0));
  ledger_.erase(id);
  pages_.in_each(&heap::RangeLedger::erase, id);
  lineage_.remove(id);
  images_.erase(id);
}

}  // namespace allocprof::ingest
