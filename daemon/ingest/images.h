// The record of every process image, running or ended, beside its account in the ledger. Old ended images
// fold into their parents, so memory stays bounded and totals never fall.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string_view>

#include "daemon/heap/ledger.h"
#include "daemon/heap/page_ledger.h"
#include "daemon/process/lineage.h"
#include "proto/control.pb.h"

namespace allocprof {

// For when calls are passed over, though no sample may ever show it.
void note_sampling(wire::Image& image, uint64_t interval);
// Each sentence is kept once, and only so many of them.
void add_gap(wire::Image& image, std::string_view sentence);
void add_note(wire::Image& image, std::string_view sentence);
void remove_gap(wire::Image& image, std::string_view sentence);
void remove_note(wire::Image& image, std::string_view sentence);
void add_allocator(wire::Image& image, std::string_view name);

class Images {
 public:
  struct Limits {
    size_t ended_images = 4096;
    size_t ended_tallies = size_t{1} << 20;  // Pairs of an ended image and a site.
    size_t ended_heirs = 256;                // Ended images that keep the blocks they inherited.
  };
  Images(heap::Ledger& ledger, Limits limits) : ledger_(ledger), limits_(limits) {}

  // The reference is good until the image has ended.
  wire::Image& start(wire::Image::Origin origin, uint32_t parent, uint32_t pid, uint64_t time);
  void set_parent(uint32_t image, uint32_t parent);
  void end(wire::Image& image, wire::Image::End how, uint64_t time);
  // For an image that is to be shown nowhere.
  void discard(wire::Image& image);

  // Both by id.
  std::vector<wire::Image> all() const;
  std::vector<wire::Image> running() const;
  uint64_t ends() const { return ends_; }  // Folded images included.
  heap::PageLedger& pages() { return pages_; }

 private:
  void fold(uint32_t id);
  void fold_into(uint32_t id, wire::Image& heir);
  wire::Image& heir_of(uint32_t parent, uint32_t owner);

  heap::Ledger& ledger_;
  heap::PageLedger pages_;
  Limits limits_;
  process::Lineage lineage_;
  std::map<uint32_t, wire::Image> images_;
  std::set<uint32_t> running_;
  std::deque<uint32_t> ended_heirs_;
  size_t ended_tallies_ = 0;
  uint64_t ends_ = 0;
  // By parent, or 0: the image "[ended]", which holds what cannot count under that parent.
  std::map<uint32_t, uint32_t> homes_;
};

}  // namespace allocprof
