#include "daemon/heap/lifetimes.h"

#include <atomic>

namespace allocprof::heap {
namespace {

constexpr size_t kTracesInPiece = 64;
// The latest image to end stays, however large it is.
constexpr size_t kMaxEndedTraces = 100'000;
constexpr size_t kMaxEndedSubjects = 4096;

template <class Visit>
void for_each_own_leaf(const BlockTable::Node* node, ImageId image, const Visit& visit) {
  if (node == nullptr || node->writer != image) return;
  visit(node->blocks);
  for (const auto& child : node->children) for_each_own_leaf(child.get(), image, visit);
}

}  // namespace

Trace& Biography::writable(size_t place) {
  auto& piece = traces[place / kTracesInPiece];
  if (piece.use_count() > 1) piece = std::make_shared<std::vector<Trace>>(*piece);
  // A snapshot on another thread may have only just let go of this piece.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (place % kTracesInPiece == piece->size()) piece->emplace_back();
  return (*piece)[place % kTracesInPiece];
}

void Biography::extend_to(uint64_t time) {
  last = std::max(last, time);
  size_t merged = 1;
  for (; last - start >= kWindows * window_nanos; window_nanos *= 2) merged *= 2;
  for (size_t piece = 0; merged > 1 && piece < traces.size(); piece++) {
    for (size_t at = 0; at < traces[piece]->size(); at++) {
      auto& changes = writable(piece * kTracesInPiece + at).changes;
      const auto old = std::exchange(changes, {}).all();
      for (size_t window = 0; window < kWindows; window++) {
        if (old[window] != 0) changes.add(window / merged, old[window]);
      }
    }
  }
}

Biography::Census Biography::take_census(const BlockTable& blocks, uint64_t thinning_bytes) const {
  Census census;
  census.reserve(traces.empty() ? 0 : (traces.size() - 1) * kTracesInPiece);
  for_each_own_leaf(blocks.root(), image, [&](const std::vector<Block>& leaf) {
    for (const Block& block : leaf) census.prefetch(block.site);
    for (const Block& block : leaf) {
      if (block.origin != image) continue;
      const Amount amount = live_amount(block, thinning_bytes);
      const uint64_t born = std::min(block.born, last);
      Survivors& survivors = census[block.site];
      survivors.samples++;
      survivors.bytes_by_birth.add(window_of(born), amount.bytes);
      survivors.sizes.add(bucket_of(kSizeEdges, block.size), amount.objects);
      survivors.ages.add(bucket_of(kAgeEdgesNanos, last - born), amount.objects);
    }
  });
  if (census.size() < census.capacity() / 4) census.rehash(0);
  return census;
}

void Lifetimes::open(ImageId image, uint64_t time) {
  subjects_.try_emplace(image, Subject{{.image = image, .start = time, .last = time}});
}

Lifetimes::Subject* Lifetimes::running(ImageId image) {
  const auto found = subjects_.find(image);
  return found == subjects_.end() || found->second.biography.census_at_end ? nullptr : &found->second;
}

Trace& Lifetimes::trace_of(Subject& subject, SiteId site, uint64_t time) {
  Biography& biography = subject.biography;
  biography.extend_to(time);
  const auto [place, is_new] = subject.places.try_emplace(site, subject.traces);
  if (is_new && subject.traces++ % kTracesInPiece == 0)
    biography.traces.push_back(std::make_shared<std::vector<Trace>>());
  Trace& trace = biography.writable(place->second);
  trace.site = site;
  return trace;
}

void Lifetimes::born(const Block& block, const Amount& amount) {
  Subject* subject = running(block.origin);
  if (subject == nullptr) return;
  Trace& trace = trace_of(*subject, block.site, block.born);
  trace.changes.add(subject->biography.window_of(block.born), amount.bytes);
  subject->biography.was_sampled |= amount.objects != 1;
}

void Lifetimes::freed(ImageId image, const Block& block, const Amount& amount, uint64_t time) {
  Subject* subject = running(image);
  if (subject == nullptr) return;
  if (block.origin != image) {
    subject->biography.inherited_frees += amount.objects;
    return;
  }
  Trace& trace = trace_of(*subject, block.site, time);
  const uint64_t life = time - std::min(time, block.born);
  trace.changes.add(subject->biography.window_of(time), -amount.bytes);
  trace.lifetimes.add(bucket_of(kAgeEdgesNanos, life), amount.objects);
  trace.longest_life = std::max(trace.longest_life, life);
  if (life <= kShortLifeNanos) trace.short_lived_bytes += amount.bytes;
}

void Lifetimes::freed_unmatched(ImageId image) {
  if (Subject* subject = running(image)) subject->biography.unmatched_frees++;
}

void Lifetimes::end(ImageId image, const BlockTable& blocks, uint64_t thinning_bytes, uint64_t time) {
  Subject* subject = running(image);
  if (subject == nullptr) return;
  Biography& biography = subject->biography;
  biography.extend_to(time);
  biography.census_at_end =
      std::make_shared<Biography::Census>(biography.take_census(blocks, thinning_bytes));
  subject->places = {};
  ended_traces_ += subject->traces;
  for (; !ended_.empty() && (ended_traces_ > kMaxEndedTraces || ended_.size() >= kMaxEndedSubjects);
       ended_.pop_front()) {
    erase(ended_.front());
  }
  ended_.push_back(image);
}

void Lifetimes::erase(ImageId image) {
  const auto subject = subjects_.extract(image);
  if (subject && subject.mapped().biography.census_at_end) ended_traces_ -= subject.mapped().traces;
}

std::vector<Biography> Lifetimes::snapshot() const {
  std::vector<Biography> biographies;
  biographies.reserve(subjects_.size());
  for (const auto& entry : subjects_) biographies.push_back(entry.second.biography);
  return biographies;
}

}  // namespace allocprof::heap
