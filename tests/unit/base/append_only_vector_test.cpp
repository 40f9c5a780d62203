#include "base/append_only_vector.h"

#include <gtest/gtest.h>

namespace allocprof {
namespace {

TEST(AppendOnlyVector, ACopySharesTheStorageAndKeepsItsElementsAsTheOriginalGrows) {
  AppendOnlyVector<int> original{0, 1, 2};
  const AppendOnlyVector<int> copy = original;
  EXPECT_EQ(&copy[0], &original[0]);
  for (int value = 3; value < 1000; value++) original.push_back(value);
  ASSERT_EQ(copy.size(), 3U);
  EXPECT_EQ(copy[2], 2);
  for (int value = 0; value < 1000; value++) ASSERT_EQ(original[value], value);
}

TEST(AppendOnlyVector, ACopyAndItsOriginalCanBothAppend) {
  AppendOnlyVector<int> original{0, 1, 2};  // It has room for a fourth.
  AppendOnlyVector<int> copy = original;
  copy.push_back(30);
  original.push_back(3);
  EXPECT_EQ(copy[3], 30);
  EXPECT_EQ(original[3], 3);
}

}  // namespace
}  // namespace allocprof
