// The record of every process image, running or ended, beside its account in the ledger. Old ended images
// fold into their parents, so memory stays bounded and totals never fall.
#pragma once

#include <deque>
#include <map>

#include "daemon/heap/ledger.h"
#include "daemon/heap/page_ledger.h"
#include "daemon/process/image.h"

namespace allocprof::ingest {

using process::Image;
using process::ImagePointer;

class Images {
 public:
  struct Limits {
    size_t ended_images = 4096;
    size_t ended_tallies = size_t{1} << 20;  // Pairs of an ended image and a site.
    size_t ended_heirs = 256;                // Ended images that keep the blocks they inherited.
  };
  Images(heap::Ledger& ledger, Limits limits) : ledger_(ledger), limits_(limits) {}

  // An image with an empty heap, for a process whose fork was not seen. A `parent` of 0 is none.
  ImagePointer adopt(Image::Origin origin, process::ImageId parent, Pid pid, uint64_t time);
  ImagePointer fork(const Image& parent, Pid pid, bool shares_memory, uint64_t time);
  // Ends `former`.
  ImagePointer exec(Image& former, uint64_t time);
  // A hidden image leaves no record.
  void end(Image& image, Image::End how, uint64_t time);

  const ImagePointer& find(Pid pid) const;  // Null if it is not running.
  const process::RunningImages& running() const { return running_; }
  const std::map<process::ImageId, ImagePointer>& all() const { return images_; }
  process::ImageId parent_of(const Image& image) const { return lineage_.parent_of(image.id); }
  uint64_t ends() const { return ends_; }  // Folded images included.
  heap::PageLedger& pages() { return pages_; }

 private:
  ImagePointer start(Image::Origin origin, process::ImageId parent, Pid pid, uint64_t time);
  void share_heap(const Image& from, const Image& to, uint64_t time);
  void pass_on_heap(const Image& owner, uint64_t time);
  void keep_ended(Image& image, uint64_t time);
  void discard(process::ImageId id);
  void fold(process::ImageId id);
  void fold_into(process::ImageId id, Image& heir);
  Image& heir_of(process::ImageId parent, uint32_t owner);

  heap::Ledger& ledger_;
  heap::PageLedger pages_;
  Limits limits_;
  process::Lineage lineage_;
  std::map<process::ImageId, ImagePointer> images_;
  process::RunningImages running_;
  const ImagePointer none_;
  std::deque<process::ImageId> ended_heirs_;
  size_t ended_tallies_ = 0;
  uint64_t ends_ = 0;
  // By parent, or 0: the image "[ended]", which holds what cannot count under that parent.
  std::map<process::ImageId, process::ImageId> placeholders_;
};

}  // namespace allocprof::ingest
