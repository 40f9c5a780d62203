#include "profile/model/sites.h"

#include <gtest/gtest.h>

#include "profile/formats/profile_file.h"
#include "profile/model/wrappers.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::profile {
namespace {

std::string site_of(const std::vector<std::string>& frames) {
  test::ProfileBuilder builder;
  const uint32_t stack = builder.sample(1, frames, {}, {}).stack;
  return SiteFinder(builder.profile).site(stack).function();
}

TEST(Sites, TheUnnamedInsideOfAnAllocationWrapperIsSteppedOver) {
  EXPECT_EQ(site_of({"shop+0xa7503", "sqlite3Malloc", "sqlite3VdbeMemGrow", "main"}), "sqlite3VdbeMemGrow");
}

TEST(Sites, AnUnnamedCallbackOfALibraryFunctionIsASite) {
  EXPECT_EQ(site_of({"shop+0x1234", "std::thread::_M_run"}), "shop+0x1234");
  EXPECT_EQ(site_of({"shop+0x1234", "main"}), "shop+0x1234");
}

TEST(Sites, AbseilsContainersAreSteppedOverEvenWithoutTheirNamespace) {
  EXPECT_TRUE(
      is_wrapper({"Allocate<8UL>", "", "/usr/include/absl/container/internal/container_memory.h"}, {}));
  EXPECT_FALSE(is_wrapper({"Allocate<8UL>", "", "/src/shop/container/pool.h"}, {}));
}

// A stack through the wrappers of a made-up runtime and of OCaml, written to a file and read again.
Result<Profile> reread_with(std::shared_ptr<const RuntimeTraits> traits) {
  test::ProfileBuilder builder;
  builder.sample(1, {"caml_alloc_shr", "moon_alloc", "main"}, {1, 8}, {1, 8});
  auto symbols = std::make_shared<Symbols>(*builder.profile.symbols);
  symbols->traits = std::move(traits);
  builder.profile.symbols = symbols;
  return encode_pprof(builder.profile).and_then(decode_pprof);
}

std::string first_site(const Profile& profile) {
  return SiteFinder(profile).site(profile.samples.at(0).stack).function();
}

TEST(Sites, TheWrappersOfARuntimeTravelInTheFile) {
  RuntimeTraits traits{.wrapper_prefixes = {"moon_", "caml_"}};
  for (const auto& [name, list] : kTraitLists) (traits.*list).emplace_back(name);
  const Profile profile = reread_with(std::make_shared<RuntimeTraits>(traits)).value();
  EXPECT_EQ(first_site(profile), "main");
  EXPECT_TRUE(traits_of(*profile.symbols) == traits);
}

TEST(Sites, AFileWithoutTraitsHasTheWrappersOfTheFirstRelease) {
  EXPECT_EQ(first_site(reread_with(nullptr).value()), "moon_alloc");
  EXPECT_EQ(first_site(reread_with(std::make_shared<RuntimeTraits>()).value()), "caml_alloc_shr");
}

TEST(Sites, AFileWithAFloodOfTraitsIsRefused) {
  const RuntimeTraits traits{.wrapper_names = RuntimeTraits::List(10'000, "x")};
  const auto profile = reread_with(std::make_shared<RuntimeTraits>(traits));
  ASSERT_FALSE(profile);
  EXPECT_EQ(profile.error().message, "its runtimes' traits are over the limit of 16 KiB");
}

}  // namespace
}  // namespace allocprof::profile
