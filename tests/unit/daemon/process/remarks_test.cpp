#include "daemon/process/remarks.h"

#include <gmock/gmock.h>

namespace allocprof::process {
namespace {

TEST(Remarks, ManyOfOneKindNeitherHideAnotherNorGoUnmentioned) {
  Remarks remarks;
  for (int file = 0; file < 100; file++) remarks.add(Remark::kProbedLate, std::to_string(file));
  remarks.add(Remark::kEndLost);
  remarks.add(Remark::kEndLost);
  remarks.add(Remark::kGateRefused, "it is\ntraced");

  const std::vector<std::string> gaps = remarks.gap_sentences();
  ASSERT_EQ(gaps.size(), 17U);
  EXPECT_THAT(gaps[15], testing::EndsWith("which are not listed."));
  EXPECT_THAT(gaps[16], testing::HasSubstr("its end was lost"));
  EXPECT_THAT(remarks.note_sentences(), testing::ElementsAre(testing::Not(testing::HasSubstr("\n"))));
  EXPECT_THAT(remarks.gaps_only().note_sentences(), testing::IsEmpty());
}

}  // namespace
}  // namespace allocprof::process
