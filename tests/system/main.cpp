#include "tests/system/case_runner.h"
#include "tests/system/support/system_test.h"

int main(int argc, char** argv) {
  namespace test = allocprof::test;
  testing::InitGoogleMock(&argc, argv);
  test::isolate_environment();
  test::register_cases();

  // Whatever was asked for, a test that probes the whole machine never runs on a real one.
  std::string filter = GTEST_FLAG_GET(filter);
  filter += filter.find('-') == std::string::npos ? "-" : ":";
  filter += test::guest_kernel().empty() ? "Guest*:*/Guest*" : "Host*:*/Host*";
  GTEST_FLAG_SET(filter, filter);
  return RUN_ALL_TESTS();
}
