// pprof files, and every view, export and report of what was read.
#include "base/text.h"
#include "cli/json.h"
#include "cli/leak_report.h"
#include "cli/reports.h"
#include "profile/answers.h"
#include "profile/formats/gzip.h"
#include "profile/formats/profile_file.h"
#include "profile/views/diff.h"
#include "tests/fuzz/target.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::fuzz {
namespace {

constexpr int kReportWidth = 100;

// Each input gets one question, by its first two bytes: all of them would make a run thirty times slower.
wire::Request request_numbered(unsigned kind, unsigned variant) {
  wire::Request request;
  wire::Selection selection;
  selection.set_with_ended((variant & 1) != 0);
  selection.set_real_sizes((variant & 2) != 0);
  if ((variant & 12) == 4) selection.add_trees(1);
  if ((variant & 12) == 8) selection.add_pids(2);
  if ((variant & 48) == 16) request.mutable_at()->set_kind(wire::Moment::PEAK);
  if ((variant & 48) == 32) request.mutable_at()->set_kind(wire::Moment::OOM);
  if (variant >> 6 == 3) selection.set_profile(wire::Selection::MAPPED);
  if (kind % 16 == 15) {
    *request.mutable_lineage() = selection;
  } else if (kind % 16 >= 10) {
    *request.mutable_file()->mutable_selection() = selection;
    request.mutable_file()->set_format(static_cast<wire::ExportRequest::Format>(kind % 16 - 10));
  } else {
    wire::Query& query = *request.mutable_view()->add_queries();
    *query.mutable_selection() = selection;
    query.set_order(static_cast<wire::Order>(kind / 16 % wire::Order_ARRAYSIZE));
    if (kind % 16 < 6) query.set_by(static_cast<wire::Grouping>(kind % 16));
    if (kind % 16 > 6) query.set_question(static_cast<wire::Query::Question>(kind % 16 - 6));
  }
  return request;
}

void show_view(const wire::View& view, const wire::Query& query) {
  cli::view_json(view, query.order());
  cli::view_report(view, query.order(), kReportWidth);
  if (query.question() >= wire::Query::LEAKS) cli::leak_report(view, query.question(), kReportWidth);
  (void)profile::diff(view, view, query.order(), 0);
  for (const wire::Row& row : view.rows())
    require(printable(row.site().function()) == row.site().function(), "names are printable");
}

Seeds profile_seeds() {
  const auto unpacked = [](const profile::Profile& profile) {
    return profile::gunzip(profile::encode_pprof(profile).value(), profile::kMaxProfileBytes).value();
  };
  Seeds seeds{packed(uint16_t{0}) + profile::encode_pprof(test::shop_profile()).value()};
  const std::string shop = unpacked(test::shop_profile()), recorded = unpacked(recorded_profile());
  for (uint8_t kind = 0; kind < 16; kind++)
    seeds.push_back(packed(kind, uint8_t{1}) + (kind % 2 ? shop : recorded));
  seeds.push_back(packed(uint8_t{0}, uint8_t{16}) + recorded);
  seeds.push_back(packed(uint16_t{0}) +
                  "heap profile: 1: 64 [2: 128] @ heap/1024\n1: 64 [2: 128] @ 0x401001 0x401101\n"
                  "#\t0x401000\tmain.grow+0x30\t/src/main.go:12\n\nMAPPED_LIBRARIES:\n"
                  "00401000-00402000 r-xp 00001000 08:01 77 /srv/shop\n");
  return seeds;
}

bool run_profile(Bytes input) {
  if (input.size() < 2) return false;
  const auto profile = profile::decode_pprof(text_of(input.subspan(2)));
  if (!profile) return false;
  const wire::Request request = request_numbered(input[0], input[1]);
  profile::Viewer viewer;
  const auto reply = profile::answer_from(*profile, request, viewer);
  if (!reply) return request.view().queries_size() > 0 && request.view().queries(0).question() != 0;
  require(wire::Reply().ParseFromString(reply->SerializeAsString()), "a reply can be parsed");
  if (reply->has_view()) show_view(reply->view().views(0), request.view().queries(0));
  if (reply->has_lineage()) {
    cli::lineage_json(reply->lineage());
    cli::lineage_report(reply->lineage(), kReportWidth);
    const auto scope = profile::Scope::create(*profile, {});
    const profile::Profile other = test::shop_profile();
    profile::diff(*profile::Scope::create(other, {}), *scope);
  }
  return true;
}

}  // namespace

const FuzzTarget kProfile{"profile", profile_seeds, run_profile};

}  // namespace allocprof::fuzz
