// The ledger against a model that copies whole heaps at each fork.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <map>
#include <set>

#include "daemon/heap/totals.h"

namespace allocprof::heap {
namespace {

// Bytes by stack, allocating image and holders.
using Figures = std::map<std::tuple<uint32_t, ImageId, std::vector<ImageId>>, double>;

class NaiveModel {
 public:
  struct Held {
    uint64_t serial, size;
    uint32_t stack;
    ImageId origin;
  };

  void allocate(ImageId image, uint64_t address, const Held& block) {
    heaps_[image][address] = block;
    allocated_[{block.stack, image, {}}] += static_cast<double>(block.size);
  }
  void free(ImageId image, uint64_t address) { heaps_[image].erase(address); }
  void fork(ImageId parent, ImageId child) { heaps_[child] = heaps_[parent]; }

  const Figures& allocated() const { return allocated_; }
  Figures live() const {
    std::map<uint64_t, std::pair<Held, std::vector<ImageId>>> by_serial;
    for (const auto& [image, heap] : heaps_) {
      for (const auto& [address, block] : heap) {
        by_serial[block.serial].first = block;
        by_serial[block.serial].second.push_back(image);
      }
    }
    Figures live;
    for (const auto& [serial, held] : by_serial) {
      live[{held.first.stack, held.first.origin, held.second}] += static_cast<double>(held.first.size);
    }
    return live;
  }

 private:
  std::map<ImageId, std::map<uint64_t, Held>> heaps_;
  Figures allocated_;
};

std::pair<Figures, Figures> allocated_and_live(const Snapshot& snapshot) {
  const Totals totals = add_up(snapshot);
  Figures allocated, live;
  for (const Row& row : totals.rows) {
    const uint32_t stack = snapshot.sites[row.site].stack;
    const auto holders = row.holders == 0 ? std::vector{row.origin} : totals.holder_sets[row.holders];
    if (row.allocated.objects > 0) allocated[{stack, row.origin, {}}] += row.allocated.bytes;
    if (row.live.objects > 0) live[{stack, row.origin, holders}] += row.live.bytes;
  }
  return {allocated, live};
}

// Runs of neighbouring addresses, so that tables split into several levels and addresses are reused.
void agrees_with_model(const std::vector<std::array<uint8_t, 4>>& steps) {
  Ledger ledger(SIZE_MAX);
  NaiveModel model;
  std::vector<ImageId> running{1};
  ledger.open(1);
  ImageId last_image = 1;
  uint64_t time = 0;
  for (const auto& [action, who, where, count] : steps) {
    const ImageId image = running[who % running.size()];
    if (action % 8 == 0) {
      running.push_back(++last_image);
      ledger.fork(image, last_image, ++time);
      model.fork(image, last_image);
    } else if (action % 8 == 1 && running.size() > 1) {
      std::erase(running, image);
      ledger.end(image);
    } else {
      for (uint64_t i = 0; i <= count; i++) {
        const uint64_t address = (where * 8 + i) * 48, size = 1 + i % 5;
        if (action % 8 < 4) {
          ledger.free(image, 0, address);
          model.free(image, address);
        } else {
          const uint32_t stack = action % 3;
          ledger.allocate(image,
                          {.site = {.stack = stack}, .address = address, .size = size, .time = ++time});
          model.allocate(image, address, {time, size, stack, image});
        }
      }
    }
  }
  const auto [allocated, live] = allocated_and_live(ledger.snapshot());
  RC_ASSERT(allocated == model.allocated());
  RC_ASSERT(live == model.live());
}

TEST(LedgerModel, AnyHistoryOfAllocationsForksAndEndsAgrees) {
  setenv("RC_PARAMS", "seed=20240229 max_success=100", 0);
  EXPECT_TRUE(rc::check(agrees_with_model));
}

}  // namespace
}  // namespace allocprof::heap
