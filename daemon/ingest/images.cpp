#include "daemon/ingest/images.h"

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/heap/peaks.h"
#include "profile/model/collections.h"

namespace allocprof {
namespace {

void add_once(google::protobuf::RepeatedPtrField<std::string>& list, std::string_view raw) {
  constexpr int kMaxEntries = 16;
  std::string text = printable(raw);
  if (list.size() < kMaxEntries && std::count(list.begin(), list.end(), text) == 0) list.Add(std::move(text));
}

void take_out(google::protobuf::RepeatedPtrField<std::string>& list, std::string_view text) {
  list.erase(std::remove(list.begin(), list.end(), text), list.end());
}

}  // namespace

void note_sampling(wire::Image& image, uint64_t interval) {
  if (!image.was_sampled() && image.sample_bytes() == 0) image.set_sample_bytes(interval);
  image.set_was_sampled(true);
}

void add_gap(wire::Image& image, std::string_view sentence) { add_once(*image.mutable_gaps(), sentence); }
void add_note(wire::Image& image, std::string_view sentence) { add_once(*image.mutable_notes(), sentence); }
void remove_gap(wire::Image& image, std::string_view sentence) { take_out(*image.mutable_gaps(), sentence); }
void remove_note(wire::Image& image, std::string_view sentence) {
  take_out(*image.mutable_notes(), sentence);
}
void add_allocator(wire::Image& image, std::string_view name) { add_once(*image.mutable_allocators(), name); }

wire::Image& Images::start(wire::Image::Origin origin, uint32_t parent, uint32_t pid, uint64_t time) {
  const uint32_t id = lineage_.add(parent);
  ledger_.set_time(time);
  ledger_.open(id);
  ledger_.peaks().link(id, parent, origin == wire::Image::EXEC);
  running_.insert(id);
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
  ends_++;
  image.set_end(how);
  image.set_end_unix_nanos(to_unix_nanos(time));
  running_.erase(id);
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

// A parent that its user may see must not take on what that user may not.
wire::Image& Images::heir_of(uint32_t parent, uint32_t owner) {
  if (parent != 0) {
    wire::Image& image = images_.at(parent);
    if (image.owner() == 0 || image.owner() == owner) return image;
  }
  const auto [entry, is_new] = homes_.try_emplace(parent);
  if (!is_new) return images_.at(entry->second);
  wire::Image& home = start(wire::Image::ATTACH, 0, 0, monotonic_nanos());
  entry->second = home.id();
  lineage_.set_parent(home.id(), parent);
  home.set_comm("[ended]");
  home.set_end(wire::Image::EXITED);
  home.set_end_unix_nanos(home.start_unix_nanos());
  running_.erase(home.id());
  ledger_.end(home.id());
  return home;
}

void Images::fold(uint32_t id) {
  const uint32_t parent = lineage_.parent_of(id);
  if (const auto home = homes_.extract(id)) fold_into(home.mapped(), heir_of(parent, 0));
  fold_into(id, heir_of(parent, images_.at(id).owner()));
}

void Images::fold_into(uint32_t id, wire::Image& heir) {
  const wire::Image& image = images_.at(id);
  const auto is_home = [](const wire::Image& one) { return one.pid() == 0; };
  const auto ended_tallies_of = [&](const wire::Image& one) {
    return one.end() == wire::Image::RUNNING || is_home(one) ? 0 : ledger_.tally_count(one.id());
  };
  if (is_home(heir)) {
    for (const std::string& name : image.allocators()) add_allocator(heir, name);
  }
  heir.set_folded_images(heir.folded_images() + image.folded_images() + (is_home(image) ? 0 : 1));
  heir.set_was_sampled(heir.was_sampled() || image.was_sampled());
  heir.set_lost_events(heir.lost_events() + image.lost_events());
  for (const wire::Collections& more : image.collections())
    profile::add_collections(*heir.mutable_collections(), more);
  if (image.gaps_size() > 0 || image.coverage() < 1) add_gap(heir, "Some of its ended descendants had gaps.");

  ended_tallies_ -= ended_tallies_of(image) + ended_tallies_of(heir);
  ledger_.fold(id, heir.id(), lineage_.has_children(id));
  pages_.in_both(&heap::RangeLedger::fold, id, heir.id());
  ended_tallies_ += ended_tallies_of(heir);
  lineage_.remove(id);
  images_.erase(id);
}

void Images::discard(wire::Image& image) {
  const uint32_t id = image.id();
  if (const auto home = homes_.extract(id)) fold_into(home.mapped(), heir_of(lineage_.parent_of(id), 0));
  running_.erase(id);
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

std::vector<wire::Image> Images::running() const {
  std::vector<wire::Image> running;
  running.reserve(running_.size());
  for (const uint32_t id : running_) running.emplace_back(images_.at(id)).set_parent(lineage_.parent_of(id));
  return running;
}

}  // namespace allocprof
