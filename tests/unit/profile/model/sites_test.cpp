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

// Each frame is a function, its source file and its module, leaf first. Interpreted frames have no module.
wire::Frame site_among(const std::vector<std::array<std::string, 3>>& frames,
                       const wire::Selection& selection = {}) {
  const auto symbols = std::make_shared<Symbols>();
  symbols->traits = std::make_shared<RuntimeTraits>(
      RuntimeTraits{.package_sources = {"/site-packages/"}, .standard_sources = {"/lib/python3."}});
  Profile profile{.symbols = symbols};
  for (const auto& [function, file, module] : std::vector(frames.rbegin(), frames.rend())) {
    const auto number = static_cast<uint32_t>(symbols->functions.size());
    symbols->functions.push_back({function, function, file});
    symbols->mappings.push_back({module});
    symbols->locations.push_back({module.empty() ? Location::kNoMapping : number, number, {{number, 1}}});
    profile.stacks.push_back({number, number});
  }
  return SiteFinder(profile, selection).site(static_cast<uint32_t>(frames.size()));
}

std::string with_via(const wire::Frame& site) { return site.function() + " via " + site.via(); }

TEST(Sites, HeadersAndInstalledLibrariesAreSteppedOverOnlyForBetter) {
  const std::array<std::string, 3> header{"parse", "/src/third_party/json.hpp", "/srv/shop"},
      library{"xmlReadFile", "", "/usr/lib/libxml2.so.2"}, own{"load", "/src/shop.cpp", "/srv/shop"};
  EXPECT_EQ(with_via(site_among({header, own})), "load via parse");
  EXPECT_EQ(with_via(site_among({{"xmlNewNode", "", library[2]}, library, own})), "load via xmlReadFile");
  EXPECT_EQ(site_among({header, {"clone", "", "/usr/lib/libc.so.6"}}).function(), "parse");
  EXPECT_EQ(site_among({library, {"shop+0x10", "", "/srv/shop"}}).function(), "xmlReadFile");
}

TEST(Sites, AnUnnamedSiteHasItsNearestNamedCaller) {
  const std::array<std::string, 3> first{"shop+0x10", "", "/srv/shop"}, second{"shop+0x20", "", "/srv/shop"};
  EXPECT_EQ(site_among({first, second, {"serve", "", "/srv/shop"}}).caller().function(), "serve");
  EXPECT_FALSE(site_among({first, second, {"__libc_start_main", "", "/usr/lib/libc.so.6"}}).has_caller());
}

TEST(Sites, APythonLineGoesBeforeAPackagesAndThatBeforeTheStandardLibrarys) {
  const std::array<std::string, 3> json{"dumps", "/env/lib/python3.12/json/__init__.py", ""},
      flask{"jsonify", "/env/lib/python3.12/site-packages/flask/json/__init__.py", ""},
      view{"orders", "/srv/app.py", ""}, launcher{"<module>", "/env/bin/gunicorn", ""};
  EXPECT_EQ(with_via(site_among({json, flask, view, flask, launcher})), "orders via flask.jsonify");
  EXPECT_EQ(with_via(site_among({json, flask, launcher})), "jsonify via json.dumps");
  EXPECT_EQ(with_via(site_among({{"<lambda>", "<string>", ""}, view})), "orders via ");
  EXPECT_EQ(site_among({{"PyList_New", "", "/env/bin/python3.12"}, json}).function(), "dumps");
}

TEST(Sites, SkipMatchesFunctionsFilesAndModules) {
  for (const char* glob : {"shop::Pool<>::get", "shop::Pool*", "pool.h", "*/base/*", "libbase.so*"}) {
    wire::Selection selection;
    selection.add_skip(glob);
    const wire::Frame site = site_among({{"shop::Pool<int>::get", "/src/base/pool.h", "/srv/libbase.so.1"},
                                         {"load", "/src/shop.cpp", "/srv/shop"}},
                                        selection);
    EXPECT_EQ(site.function(), "load") << glob;
  }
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
