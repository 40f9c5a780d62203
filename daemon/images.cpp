#include "daemon/images.h"

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/heap/peaks.h"
#include "proto/collections.h"

namespace allocprof {
namespace {

void add_once(google::protobuf::RepeatedPtrField<std::string>& list, std::string_view raw) {
  constexpr int kMaxEntries = 16;
  std::string text = printable(raw);
  if (list.size() < kMaxEntries && std::count(list.begin(), list.end(), text) == 0) list.Add(std::move(text));
}

}  // namespace

void add_gap(wire::Image& image, std::string_view sentence) { add_once(*image.mutable_gaps(), sentence); }
void add_note(wire::Image& image, std::string_view sentence) { add_once(*image.mutable_notes(), sentence); }
void add_allocator(wire::Image& image, std::string_view name) { add_once(*image.mutable_allocators(), name); }

wire::Image& Images::start(wire::Image::Origin origin, uint32_t parent, uint32_t pid, uint64_t time) {
  const uint32_t id = lineage_.add(parent);
  ledger_.set_time(time);
  ledger_.open(id);
  ledger_.peaks().link(id, parent, origin == wire::Image::EXEC);
  wire::Image& image = images_[id];
  image.set_id(id);
  image.set_pid(pid);
  image.set_origin(origin);
  image.set_start_unix_nanos(to_unix_nanos(time));
  image.set_coverage(1);
  return image;
}

void Images::set_parent(uint32_t image, uint32_t parent) {
  lineage_.set_parent(image, parent);
  ledger_.peaks().link(image, parent, false);
}

void Images::end(wire::Image& image, wire::Image::End how, uint64_t time) {
  const uint32_t id = image.id();
  image.set_end(how);
  image.set_end_unix_nanos(to_unix_nanos(time));
  lineage_.end(id);
  ledger_.set_time(time);
  ledger_.end(id);
  pages_.in_both(&heap::RangeLedger::end, id);
  ended_tallies_ += ledger_.tally_count(id);

  if (image.origin() == wire::Image::FORK) ended_heirs_.push_back(id);
  if (ended_heirs_.size() > limits_.ended_heirs) {
    const uint32_t oldest = ended_heirs_.front();
    ended_heirs_.pop_front();
    pages_.in_both(&heap::RangeLedger::forget_inherited, oldest);
    if (ledger_.forget_inherited(oldest))
      add_note(images_.at(oldest), "The blocks that it inherited are no longer listed.");
  }
  // The latest stays, however large it is.
  while (lineage_.ended_count() > limits_.ended_images || ended_tallies_ > limits_.ended_tallies) {
    const auto next = lineage_.next_to_fold(limits_.ended_images / 2);
    if (!next || *next == id) break;
    fold(*next);
  }
}

uint32_t Images::home_for_orphans() {
  if (orphans_ == 0) {
    wire::Image& home = start(wire::Image::ATTACH, 0, 0, monotonic_nanos());
    home.set_comm("[ended]");
    home.set_end(wire::Image::EXITED);
    home.set_end_unix_nanos(home.start_unix_nanos());
    orphans_ = home.id();
    ledger_.end(orphans_);
  }
  return orphans_;
}

void Images::fold(uint32_t id) {
  const uint32_t parent = lineage_.parent_of(id);
  wire::Image& heir = images_.at(parent != 0 ? parent : home_for_orphans());
  const wire::Image& image = images_.at(id);
  heir.set_folded_images(heir.folded_images() + image.folded_images() + 1);
  heir.set_lost_events(heir.lost_events() + image.lost_events());
  for (const wire::Collections& more : image.collections())
    proto::add_collections(*heir.mutable_collections(), more);
  if (image.gaps_size() > 0 || image.coverage() < 1) add_gap(heir, "Some of its ended descendants had gaps.");

  const bool heir_has_ended = heir.end() != wire::Image::RUNNING && heir.id() != orphans_;
  ended_tallies_ -= ledger_.tally_count(id) + (heir_has_ended ? ledger_.tally_count(heir.id()) : 0);
  ledger_.fold(id, heir.id(), lineage_.has_children(id));
  pages_.in_both(&heap::RangeLedger::fold, id, heir.id());
  ended_tallies_ += heir_has_ended ? ledger_.tally_count(heir.id()) : 0;
  lineage_.remove(id);
  images_.erase(id);
}

void Images::discard(wire::Image& image) {
  const uint32_t id = image.id();
  ledger_.erase(id);
  pages_.in_both(&heap::RangeLedger::erase, id);
  lineage_.remove(id);
  images_.erase(id);
}

std::vector<wire::Image> Images::all() const {
  std::vector<wire::Image> all;
  all.reserve(images_.size());
  for (const auto& [id, image] : images_) all.emplace_back(image).set_parent(lineage_.parent_of(id));
  return all;
}

}  // namespace allocprof
