#include "profile/formats/profile_file.h"

#include <gmock/gmock.h>

#include <random>

#include "profile/answers.h"
#include "profile/formats/exports.h"
#include "profile/formats/gzip.h"
#include "profile/views/lineage.h"
#include "proto/pprof.pb.h"
#include "tests/system/support/child.h"
#include "tests/system/support/pprof.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::profile {
namespace {

using testing::HasSubstr;

// Through a reader that shares no code with the product.
test::Profile read_independently(const std::string& bytes) {
  const test::TempDir folder;
  test::write_file(folder / "heap.pb.gz", bytes);
  return test::read_pprof(folder / "heap.pb.gz");
}

std::string unpacked(const Profile& profile) {
  return gunzip(encode_pprof(profile).value(), kMaxProfileBytes).value();
}

pprof::Profile parsed(const Profile& profile) {
  pprof::Profile file;
  EXPECT_TRUE(file.ParseFromString(unpacked(profile)));
  return file;
}

std::string all_views(const Profile& profile, const wire::Selection& selection) {
  wire::ViewRequest request;
  for (int by = 0; by < wire::Grouping_ARRAYSIZE; ++by) {
    wire::Query& query = *request.add_queries();
    *query.mutable_selection() = selection;
    query.mutable_selection()->set_with_ended(true);
    query.set_by(static_cast<wire::Grouping>(by));
  }
  return Viewer().view(profile, request).value_or(wire::ViewReply()).SerializeAsString() +
         lineage(profile, selection).value_or(wire::Lineage()).SerializeAsString();
}

std::string why_refused(std::string_view bytes) {
  const auto profile = decode_pprof(bytes);
  return profile ? "accepted" : profile.error().message;
}

TEST(PprofFile, LabelsEachBlockWithOneHolder) {
  const test::Profile file = read_independently(encode_pprof(test::shop_profile()).value());
  EXPECT_THAT(file.columns,
              testing::ElementsAre("alloc_objects", "alloc_space", "inuse_objects", "inuse_space"));
  EXPECT_EQ(file.totals(), (test::Totals{1316, 1556264, 272, 1312040}));
  EXPECT_EQ(file.labelled("inherited", "true").labelled("pid", "101").totals(), (test::Totals{0, 0, 5, 320}));
  EXPECT_EQ(file.labelled("ended", "true").labelled("comm", "gzip").totals(), test::kept(1, 262144));
  EXPECT_EQ(file.labelled("allocator", "glibc").at("xmalloc"), test::kept(10, 100));
}

TEST(PprofFile, OfOneProcessHoldsNothingOfOthers) {
  wire::ExportRequest request;
  request.mutable_selection()->add_pids(101);
  const std::string bytes = export_profile(test::shop_profile(), request)->contents();
  const test::Profile file = read_independently(bytes);
  EXPECT_EQ(file.labelled("inherited", "true").totals(), (test::Totals{0, 0, 15, 1320}));
  EXPECT_EQ(file.labelled("pid", "101").samples.size(), file.samples.size());
  EXPECT_THAT(*gunzip(bytes, kMaxProfileBytes), testing::Not(HasSubstr("deflate_init")));
  EXPECT_EQ(all_views(decode_pprof(bytes).value(), request.selection()),
            all_views(test::shop_profile(), request.selection()));
}

TEST(PprofFile, GivesTheSameViewsAsTheDaemon) {
  Profile profile = test::shop_profile();
  profile.samples[3].live.variance = 1 << 20;
  profile.samples[3].unknown = {2, 8192, 64};
  profile.samples[4].ended = true;
  profile.health.set_lost_events(3);
  const Profile saved = decode_pprof(encode_pprof(profile).value()).value();
  for (const uint32_t pid : {0, 100, 101, 102}) {
    wire::Selection selection;
    if (pid != 0) selection.add_pids(pid);
    EXPECT_EQ(all_views(saved, selection), all_views(profile, selection)) << pid;
  }
  EXPECT_THAT(read_independently(*encode_pprof(profile)).comments,
              testing::Contains(HasSubstr("3 events were lost")));
}

TEST(PprofFile, KeepsToWhatServersRequire) {
  const pprof::Profile file = parsed(test::shop_profile());
  EXPECT_EQ(file.duration_nanos(), 0);
  EXPECT_EQ(file.string_table(0), "");
  ASSERT_EQ(file.location_size(), 8);
  for (int i = 0; i < file.location_size(); ++i) EXPECT_EQ(file.location(i).id(), i + 1);
  for (int i = 0; i < file.function_size(); ++i) EXPECT_EQ(file.function(i).id(), i + 1);
  EXPECT_TRUE(file.mapping(0).has_functions());
}

TEST(PprofFile, RoundingKeepsSums) {
  test::ProfileBuilder builder;
  for (int i = 0; i < 5000; ++i) builder.sample(1, {"f" + std::to_string(i)}, {1.3, 130}, {});
  // The standard deviation is 32; rounding to the nearest would give 5000.
  EXPECT_NEAR(static_cast<double>(read_independently(*encode_pprof(builder.profile)).sum("alloc_objects")),
              6500, 130);
}

TEST(PprofFile, ReadsAForeignHeapProfile) {
  pprof::Profile file = parsed(test::shop_profile());
  file.clear_extras();
  file.set_period(524288);
  file.mutable_location(0)->clear_line();
  file.set_string_table(static_cast<int>(file.function(1).name()), "bad\xff\x1b");
  const Profile profile = decode_pprof(file.SerializeAsString()).value();
  EXPECT_EQ(profile.symbols->functions[1].name, R"(bad\xff\x1b)");
  EXPECT_EQ(profile.symbols->functions.back().name, "shop+0x1000");
  wire::ViewRequest request;
  request.add_queries();
  const wire::View view = Viewer().view(profile, request)->views(0);
  EXPECT_EQ(view.total().live().bytes(), 1312040);
  EXPECT_TRUE(view.total().live().estimated());
  EXPECT_FALSE(view.summary().exact());
}

TEST(PprofFile, SaysWhatIsWrongWithOtherFiles) {
  const std::string good = encode_pprof(test::shop_profile()).value();
  for (size_t size = 2; size < good.size(); ++size)
    ASSERT_THAT(why_refused(good.substr(0, size)), HasSubstr("truncated"));
  EXPECT_THAT(why_refused(""), HasSubstr("empty"));
  EXPECT_THAT(why_refused("main;work 12\n"), HasSubstr("not a pprof"));
  EXPECT_THAT(why_refused(*gzip(std::vector<std::string>{"<ht", "ml>"})), HasSubstr("not a pprof"));
  EXPECT_THAT(gunzip(good, 100).error().message, HasSubstr("limit of 100 B"));

  pprof::Profile file = parsed(test::shop_profile());
  file.mutable_sample(0)->set_location_id(0, 99);
  EXPECT_THAT(why_refused(file.SerializeAsString()), HasSubstr("damaged"));
  file.add_string_table("cpu");
  for (auto& type : *file.mutable_sample_type()) type.set_type(file.string_table_size() - 1);
  EXPECT_THAT(why_refused(file.SerializeAsString()), HasSubstr("'cpu', not of a heap"));
}

TEST(PprofFile, RefusesABomb) {
  const test::TempDir folder;
  test::output_of({"sh", "-c", "head -c 40000000 /dev/zero | gzip > " + folder / "bomb"});
  EXPECT_THAT(read_profile(folder / "bomb").error().message, HasSubstr("500 times its size"));
  test::output_of({"truncate", "-s", "1G", folder / "huge"});
  EXPECT_THAT(read_profile(folder / "huge").error().message, HasSubstr("limit of 512 MiB"));
}

TEST(Gzip, TheLimitHoldsWhateverSizeAFileClaims) {
  const std::string text(1'000'000, 'x'), packed = gzip(std::vector{text}).value();
  for (const std::string& claim : {std::string(), std::string(4, '\0'), std::string(4, '\xff')}) {
    EXPECT_TRUE(gunzip(packed + claim, text.size()).value() == text);
    EXPECT_THAT(gunzip(packed + claim, text.size() - 1).error().message, HasSubstr("more than the limit"));
  }
}

TEST(PprofFile, SurvivesCorruption) {
  const std::string good = unpacked(test::shop_profile());
  std::mt19937 random(7);
  int accepted = 0;
  for (int round = 0; round < 1500; ++round) {
    std::string bytes = good;
    bytes[random() % bytes.size()] = static_cast<char>(random() % (round % 2 ? 8 : 256));
    const auto profile = decode_pprof(bytes);
    if (!profile) continue;
    ++accepted;
    ASSERT_FALSE(all_views(*profile, {}).empty());
    ASSERT_TRUE(encode_pprof(*profile));
  }
  EXPECT_GT(accepted, 100);
  EXPECT_LT(accepted, 1400);
}

TEST(FoldedFile, MergesEqualStacksRootFirst) {
  test::ProfileBuilder builder;
  builder.sample(1, {"take<[u8; 4]>", "main"}, test::blocks(3, 10), test::blocks(1, 10));
  builder.sample(2, {"take<[u8; 4]>", "main"}, test::blocks(1, 10), test::blocks(1, 10));
  builder.sample(1, {"freed", "main"}, test::blocks(1, 7), {});
  wire::ExportRequest request;
  request.set_format(wire::ExportRequest::FOLDED);
  EXPECT_EQ(export_profile(builder.profile, request)->contents(), "main;take<[u8: 4]> 20\n");
  request.set_measure(wire::ALLOC_COUNT);
  EXPECT_EQ(export_profile(builder.profile, request)->contents(), "main;take<[u8: 4]> 4\nmain;freed 1\n");
}

}  // namespace
}  // namespace allocprof::profile
