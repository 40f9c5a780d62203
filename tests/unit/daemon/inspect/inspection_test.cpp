// What a live process cannot be made to do at a chosen moment. Each of the copy's 50 rounds has lost 29
// blocks.
#include "daemon/inspect/scan/inspection.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/unit/daemon/inspect/process_copy.h"

namespace allocprof::inspect {
namespace {

using testing::Contains;
using testing::HasSubstr;

class Inspecting : public testing::Test {
 protected:
  // The program's global array, whose first slots lead to lists of ten.
  uint64_t slots() {
    const LoadedFile& program = *std::ranges::find_if(copy_.files(), &LoadedFile::is_program);
    return program.bias + program.elf()->find_symbols({"slots"}).at(0).address;
  }
  Inspection inspected() { return inspect(copy_).value(); }

  ProcessCopy copy_{{test::build_path("tests/unit/daemon/inspect/heaps"), "lose", "50"}};
};

TEST_F(Inspecting, AListIsLostWithItsOnlyPointer) {
  const uint64_t before = inspected().unreachable_blocks;
  EXPECT_NEAR(static_cast<double>(before), 1440, 10);
  copy_.word(slots()) = 0;
  EXPECT_EQ(inspected().unreachable_blocks, before + 10);
  EXPECT_FALSE(copy_.has_read_absent_page);
}

TEST_F(Inspecting, NothingIsLostIfPagesAreSwappedOut) {
  copy_.mappings.swapped_bytes = kPageSize;
  const Inspection answer = inspected();
  EXPECT_EQ(answer.unreachable_bytes, 0U);
  EXPECT_GT(answer.undecided_bytes, 490'000U);
  EXPECT_THAT(answer.doubt, HasSubstr("swapped out"));
}

TEST_F(Inspecting, NothingIsLostIfAPageCannotBeRead) {
  copy_.pages.erase(page_of(slots()));
  const Inspection answer = inspected();
  EXPECT_EQ(answer.unreachable_bytes, 0U);
  EXPECT_THAT(answer.doubt, HasSubstr("cannot be read"));
}

TEST_F(Inspecting, AProcessThatEndsAtAnyMomentGivesAPartialAnswer) {
  int reads = 0, last_read = INT32_MAX;
  copy_.before_read = [&](uint64_t) { copy_.has_ended = ++reads >= last_read; };
  inspected();
  const int all_reads = reads;
  for (last_read = 1; last_read < all_reads; last_read += all_reads / 8) {
    reads = 0;
    copy_.has_ended = false;
    const Inspection answer = inspected();
    EXPECT_FALSE(answer.is_complete);
    EXPECT_EQ(answer.unreachable_bytes, 0U);
    EXPECT_THAT(answer.warnings, Contains(HasSubstr("figures are partial")));
  }
}

// Every pointer but one is away whenever the page is read, as if it kept moving ahead of the scan.
TEST_F(Inspecting, PointersThatDodgeTheScanDoNotMakeALeak) {
  const uint64_t truly_lost = inspected().unreachable_blocks;
  std::vector<uint64_t> lists;
  lists.reserve(50);
  for (uint64_t at = 0; at < 50; at++)
    lists.push_back(std::exchange(copy_.word(slots() + at * kWordBytes), 0));
  size_t turn = 0;
  copy_.before_read = [&](uint64_t) { copy_.word(slots()) = lists[turn++ % lists.size()]; };
  EXPECT_EQ(inspected().unreachable_blocks, truly_lost);
}

}  // namespace
}  // namespace allocprof::inspect
