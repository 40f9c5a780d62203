#include "profile/formats/exports.h"

#include <gmock/gmock.h>

#include <set>

namespace allocprof::profile {
namespace {

TEST(ExportFormats, KeepTheirReleasedNumbers) {
  EXPECT_THAT(export_format_names().first(5),
              testing::ElementsAre("pprof", "folded", "profilegc", "speedscope", "html"));
}

TEST(ExportFormats, EachHasTheNextNumberAndANameAndSuffixesOfItsOwn) {
  std::set<std::string_view> names;
  for (const ExportFormat& format : export_formats()) {
    EXPECT_EQ(format.number, std::ssize(names)) << format.name;
    EXPECT_TRUE(names.insert(format.name).second) << format.name;
    for (const std::string_view suffix : format.suffixes)
      EXPECT_EQ(format_for("heap" + std::string(suffix)), format.number) << suffix;
  }
}

}  // namespace
}  // namespace allocprof::profile
