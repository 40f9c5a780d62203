#include "daemon/ingest/ring_reader.h"

#include <gtest/gtest.h>

#include "daemon/heap/totals.h"
#include "gate/notices.h"

namespace allocprof::ingest {
namespace {

class Reader : public testing::Test {
 protected:
  static constexpr Pid kPid = 7;

  ap_header header(ap_event_kind kind, uint8_t allocator, uint16_t flags = 0) {
    return {.kind = static_cast<uint8_t>(kind),
            .allocator = allocator,
            .flags = flags,
            .pid = kPid,
            .time = ++now_};
  }
  template <class Record>
  bool offer(const Record& record) {
    return reader_.count(std::as_bytes(std::span(&record, 1)));
  }
  void allocate(uint8_t allocator, uint64_t address) {
    ASSERT_TRUE(offer(ap_allocation{header(AP_ALLOCATION, allocator), {address, 100}}));
  }
  void pause(uint8_t allocator, uint64_t scale) {
    ASSERT_TRUE(offer(ap_window{header(AP_PAUSED, allocator, AP_MISSES_FREES), {scale * AP_SCALE_ONE}}));
  }
  void open_window(uint8_t allocator) {
    ASSERT_TRUE(offer(ap_window{header(AP_RESUMED, allocator, AP_OPENS_WINDOW)}));
  }
  // Allocated and live objects.
  std::pair<double, double> totals_of(uint8_t allocator) {
    const heap::Snapshot snapshot = ledger_.snapshot();
    std::pair<double, double> totals;
    for (const heap::Row& row : heap::add_up(snapshot).rows) {
      if (snapshot.sites[row.site].allocator != allocator) continue;
      totals.first += row.allocated.objects;
      totals.second += row.live.objects;
    }
    return totals;
  }

  uint64_t now_ = 100;
  heap::Ledger ledger_{1000};
  Images images_{ledger_, {}};
  stacks::Stacks stacks_{{}};
  runtimes::Registry registry_;
  const uint8_t malloc_ = registry_.number_of("glibc"), pool_ = registry_.number_of("pool");
  RingReader reader_{images_, ledger_, stacks_, registry_, ""};
  ImagePointer image_ = images_.adopt(Image::Origin::kAttach, 0, kPid, 1);
};

TEST_F(Reader, CountsACallOnceWhileBothTheGateAndTheUprobesReportIt) {
  const auto call = [&](uint64_t address) {
    allocate(malloc_, address);
    allocate(AP_GATE_ALLOCATOR, address);
  };
  call(16);
  image_->hand_over->gate_allocator = malloc_;
  image_->hand_over->gated_allocators.set(malloc_);
  call(32);
  ASSERT_TRUE(offer(ap_free{header(AP_FREE, AP_GATE_ALLOCATOR), 16, UINT64_MAX}));
  image_->hand_over->ends_at = now_;
  call(48);
  EXPECT_EQ(totals_of(malloc_), std::pair(3.0, 2.0));
}

TEST_F(Reader, EachWindowKeepsItsOwnScaleAndLeavesOtherAllocatorsAlone) {
  allocate(malloc_, 16);
  allocate(pool_, 16);
  pause(pool_, 1);
  for (const uint64_t scale : {10, 100}) {
    open_window(pool_);
    allocate(pool_, scale * 16);
    allocate(malloc_, scale * 16);
    pause(pool_, scale);
  }
  EXPECT_EQ(totals_of(pool_), std::pair(111.0, 0.0));
  EXPECT_EQ(totals_of(malloc_), std::pair(3.0, 3.0));
}

TEST_F(Reader, RefusesRecordsUntilItsFactsAreTaken) {
  ASSERT_TRUE(offer(ap_fork{header(AP_FORK, 0), kPid + 1, 5}));
  const ap_allocation next{header(AP_ALLOCATION, malloc_), {16, 100}};
  EXPECT_FALSE(offer(next));
  const Facts facts = reader_.take_facts();
  ASSERT_EQ(facts.size(), 1U);
  EXPECT_EQ(std::get<Forked>(facts[0]).child->pid, kPid + 1);
  EXPECT_TRUE(offer(next));
  EXPECT_EQ(totals_of(malloc_), std::pair(1.0, 1.0));
}

TEST_F(Reader, AsksOnceAboutAnUnknownImageAndThenDropsItsRecord) {
  ap_allocation event{header(AP_ALLOCATION, malloc_), {16, 100}};
  event.header.generation = 9;
  EXPECT_FALSE(offer(event));
  EXPECT_TRUE(std::holds_alternative<UnknownImage>(reader_.take_facts().at(0)));
  EXPECT_TRUE(offer(event));
  EXPECT_EQ(totals_of(malloc_), std::pair(0.0, 0.0));
}

TEST_F(Reader, AFreeThatTheGateMissedIsAGapOnlyIfTheUprobesMissedItToo) {
  image_->hand_over->gate_allocator = malloc_;
  allocate(AP_GATE_ALLOCATOR, 16);
  const auto notice = static_cast<uint64_t>(gate::Notice::kMissedFree);
  ASSERT_TRUE(offer(ap_gate_notice{header(AP_GATE_NOTICE, AP_GATE_ALLOCATOR), notice, 32}));
  EXPECT_FALSE(image_->remarks.has_gaps());
  ASSERT_TRUE(offer(ap_gate_notice{header(AP_GATE_NOTICE, AP_GATE_ALLOCATOR), notice, 16}));
  EXPECT_TRUE(image_->remarks.has_gaps());
}

}  // namespace
}  // namespace allocprof::ingest
