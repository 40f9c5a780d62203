// A selection, such as `--pid` or `--tree`, applied to a profile: which images count, and under which of them
// each block is shown. After a fork one block has several holders, and every view must count it once and in
// the same place, so they all ask a Scope.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "base/result.h"
#include "profile/model/figures.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

// A parent allocates a block, forks, and frees it. Its sample has image = parent and holders = {child}.
// The allocation shows only if the parent is selected; the live block only if the child is, and under the
// child.
class Scope {
 public:
  // An image's part in the selection.
  struct Member {
    const wire::Image* image = nullptr;  // Null if the profile does not describe it.
    bool selected = false;
    bool holds = false;     // Selected, and what it holds counts as live.
    WindowEffects windows;  // On all of its allocators together.
    Amount unseen;          // No bytes, but the doubt that any of its totals has.
    bool running() const { return !image || image->end() == wire::Image::RUNNING; }
  };
  // The images under which a sample is shown.
  struct Share {
    const Member* allocator = nullptr;  // Null if the sample's allocations are out of scope.
    const Member* holder = nullptr;     // Null if its live and unknown blocks are.
  };

  // Fails with ESRCH if the selection names a process that `profile` lacks. `profile` must outlive the scope.
  static Result<Scope> create(const Profile& profile, const wire::Selection& selection);

  Share share(const Sample& sample) const;
  // False for a stack that the selection's focus leaves out. Its samples have no share.
  bool is_in_focus(uint32_t stack) const { return in_focus_.empty() || in_focus_[stack]; }
  // What windows did to this sample of `member`. One allocator may be in windows while another is not.
  WindowEffects window_effects(const Member& member, const Sample& sample) const;
  // Returns the amount in requested or real bytes, as the selection asks.
  Amount resized(const Amount& amount) const {
    return real_sizes_ ? amount.plus_bytes(amount.waste) : amount;
  }
  // Resizes one of the sample's figures, and widens its error by what may have been missed, and if its real
  // size is only an estimate.
  Amount sized(const Sample& sample, const Amount& amount) const;
  // What sampling and lost events may have hidden at the sample's stack. It has no bytes.
  Amount unseen(const Sample& sample) const;
  bool is_size_estimated(const Sample& sample) const { return real_sizes_ && sample.is_size_estimated; }
  bool has_real_sizes() const { return real_sizes_; }
  const Member& member(uint32_t image_id) const;
  const Profile& profile() const { return *profile_; }
  // The selected images, in the profile's order.
  const std::vector<const wire::Image*>& images() const { return images_; }
  const wire::Selection& selection() const { return selection_; }
  // Whether the selection names nothing, and so means everything.
  bool is_whole() const { return unlisted_.selected; }
  bool has_every_image() const { return !profile_->is_partial && images_.size() == profile_->images.size(); }

 private:
  Result<> select_named();
  const wire::Image* replaced_by(const wire::Image& image) const;
  void select_trees(std::vector<uint32_t> roots);

  const Profile* profile_ = nullptr;
  wire::Selection selection_;
  absl::flat_hash_map<uint32_t, Member> members_;
  Member unlisted_;
  std::vector<const wire::Image*> images_;
  std::vector<uint32_t> first_holders_;  // For each holder set, the image to show it under; 0 for none.
  std::vector<bool> in_focus_;           // By stack; empty without a focus.
  bool with_ended_ = false;
  bool real_sizes_ = false;
};

}  // namespace allocprof::profile
