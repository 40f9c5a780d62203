#include "daemon/observe/targets.h"

#include "base/clock.h"
#include "base/text.h"
#include "daemon/process/cgroup.h"

namespace allocprof {
namespace {

// What fork and exec both leave as it was.
void copy_surroundings(const wire::Image& from, wire::Image& to) {
  to.set_comm(from.comm());
  to.set_command_line(from.command_line());
  to.set_uid(from.uid());
  to.set_cgroup(from.cgroup());
  to.set_unit(from.unit());
  to.set_container(from.container());
}

}  // namespace

Target* Targets::find(Pid pid) {
  const auto found = targets_.find(pid);
  return found == targets_.end() ? nullptr : &found->second;
}

bool Targets::is_hidden(const Target& target) const {
  return target.awaits_launch ||
         (hide_unprobed_ && target.policy->everywhere && target.image->allocators().empty());
}

Target& Targets::add(Pid pid, uint32_t generation, wire::Image& image, std::shared_ptr<const Policy> policy) {
  Target& target = targets_[pid];
  target.pid = pid;
  target.generation = generation;
  target.image = &image;
  target.heap = image.id();
  target.policy = std::move(policy);
  return target;
}

void Targets::note_cgroup(Target& target) {
  const process::Cgroups cgroups = process::read_cgroups(target.pid);
  if (cgroups.paths.empty()) return;
  target.image->set_cgroup(printable(cgroups.paths[0]));
  target.image->set_unit(printable(cgroups.unit));
  target.image->set_container(cgroups.container);
}

void Targets::describe_from_proc(Target& target) {
  const auto status = process::read_status(target.pid);
  if (!status) return;
  target.image->set_comm(printable(process::read_comm(target.pid)));
  target.image->set_command_line(printable(process::read_command_line(target.pid)));
  target.image->set_uid(status->uid);
  target.image->set_owner(process::read_owner(target.pid).value_or(0));
  target.image->set_before_attach_bytes(status->anonymous_bytes);
  note_cgroup(target);
}

Target& Targets::adopt(Pid pid, uint32_t generation, std::shared_ptr<const Policy> policy) {
  return add(pid, generation, images_.start(wire::Image::ATTACH, 0, pid, monotonic_nanos()),
             std::move(policy));
}

void Targets::link_to_parent(Target& target, Pid parent) {
  if (const Target* known = find(parent)) images_.set_parent(target.image->id(), known->image->id());
}

Target& Targets::fork(Target& parent, Pid pid, uint32_t generation, bool shares_memory, uint64_t time) {
  wire::Image& image = images_.start(wire::Image::FORK, parent.image->id(), pid, time);
  copy_surroundings(*parent.image, image);
  // With its parent's memory it has its parent's secrets, whichever user it goes on to become.
  image.set_owner(parent.image->owner());
  *image.mutable_allocators() = parent.image->allocators();
  *image.mutable_gaps() = parent.image->gaps();

  Target& child = add(pid, generation, image, parent.policy);
  child.mechanism = parent.mechanism;
  if (shares_memory) {
    child.heap = parent.heap;
    child.space = parent.space;
  } else {
    *child.space = *parent.space;
    image.set_before_attach_bytes(parent.image->before_attach_bytes());
    ledger_.fork(parent.heap, image.id(), time);
    pages().in_both(&heap::RangeLedger::fork, parent.heap, image.id());
  }
  return child;
}

// Processes that shared the owner's memory go on with it, and the first of them becomes its owner.
void Targets::pass_on_heap(const Target& owner, uint64_t time) {
  if (owner.shares_heap() || owner.space.use_count() == 1) return;
  uint32_t heir = 0;
  for (auto& [pid, other] : targets_) {
    if (&other == &owner || other.heap != owner.heap) continue;
    if (heir == 0) {
      ledger_.fork(owner.heap, heir = other.image->id(), time);
      pages().in_both(&heap::RangeLedger::fork, owner.heap, heir);
    }
    other.heap = heir;
  }
}

void Targets::end_image(Target& target, wire::Image::End how, uint64_t time) {
  pass_on_heap(target, time);
  if (is_hidden(target)) {
    images_.discard(*target.image);
  } else {
    images_.end(*target.image, how, time);
  }
}

void Targets::exec(Target& target, uint32_t generation, uint64_t time) {
  wire::Image& image = images_.start(wire::Image::EXEC, target.image->id(), target.pid, time);
  copy_surroundings(*target.image, image);
  end_image(target, wire::Image::EXECUTED, time);
  target.generation = generation;
  target.image = &image;
  target.heap = image.id();
  target.space = std::make_shared<process::AddressSpace>();
  target.awaits_launch = false;
  target.gate = {};
}

void Targets::end(Target& target, wire::Image::End how, uint64_t time) {
  end_image(target, how, time);
  targets_.erase(Pid{target.pid});
}

}  // namespace allocprof
