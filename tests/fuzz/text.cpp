// The small parsers of text: what users type, the configuration file, and /proc.
#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "daemon/app/config.h"
#include "daemon/process/cgroup.h"
#include "daemon/process/page_map.h"
#include "daemon/runtimes/custom/spec.h"
#include "daemon/runtimes/otel/otel.h"
#include "daemon/select/settings.h"
#include "daemon/serve/http_access.h"
#include "profile/views/moment.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

template <class Value>
bool is_accepted(const Result<Value>& result) {
  require(result || !result.error().message.empty(), "a refusal gives its cause");
  return result.has_value();
}

bool run_size(Bytes input) {
  return is_accepted(
      parse_size(text_of(input)).map([](uint64_t size) { format_size(static_cast<double>(size)); }));
}

bool run_seconds(Bytes input) {
  return is_accepted(parse_seconds(text_of(input)).map([](double seconds) {
    require(std::isfinite(seconds) && seconds >= 0, "a time is finite and not negative");
    format_seconds(seconds);
  }));
}

bool run_figure(Bytes input) {
  const auto figure = binary::ByteReader(input).read<double>();
  return !(format_size(figure) + format_count(figure) + format_seconds(figure)).empty();
}

bool run_moment(Bytes input) {
  constexpr int64_t kNow = 1'750'000'000'000'000'000;
  return is_accepted(profile::parse_moment(text_of(input), kNow).map([](const wire::Moment& moment) {
    profile::format_clock_time(moment.unix_nanos());
  }));
}

bool run_printable(Bytes input) {
  const std::string once = printable(text_of(input));
  require(printable(once) == once, "printable text stays as it is");
  require(std::ranges::none_of(once, [](unsigned char byte) { return byte < ' ' || byte == 127; }),
          "printable text has no control bytes");
  return once != text_of(input);
}

bool run_config(Bytes input) {
  return is_accepted(parse_settings({}, text_of(input), "file").map([](const Settings& settings) {
    for (const wire::AttachRequest& rule : settings.rules)
      select::policy_of(rule, true, 1).kernel_settings(0);
  }));
}

bool run_cgroups(Bytes input) {
  const process::Cgroups cgroups = process::parse_cgroups(text_of(input));
  return cgroups.is_within("/sys/fs/cgroup/system.slice") && cgroups.is_in_unit("nginx");
}

constexpr Part kTextParts[] = {
    {[] { return Seeds{"4096", "512KiB", "1.5 MB"}; }, run_size},
    {[] { return Seeds{"30", "250ms", "1h30m"}; }, run_seconds},
    {[] { return Seeds{packed(-1234.5)}; }, run_figure},
    {[] { return Seeds{"peak", "10m", "14:05:30", "2025-03-01 14:05Z"}; }, run_moment},
    {[] { return Seeds{"a\x1b[1m\xe2\x80\xae\xf0\x9f\x98\x80\xff"}; }, run_printable},
    {[] { return Seeds{"nodes=./server: pool_alloc(_, size), pool_free(_, address), pool_create()"}; },
     [](Bytes input) { return is_accepted(runtimes::parse_pool_spec(text_of(input))); }},
    {[] { return Seeds{"8@%rdi", "-4@$100", "8@-24(%rbp)"}; },
     [](Bytes input) { return runtimes::parse_usdt_operand(text_of(input)).has_value(); }},
    {[] { return Seeds{"[::1]:9464"}; },
     [](Bytes input) { return is_accepted(serve::parse_listen_address(text_of(input))); }},
    {[] { return Seeds{"max-overhead = 1.5\n", "duration = \"5m\"\n[[override]]\npid = [1]\n"}; },
     run_config},
    {[] {
       return Seeds{"Name:\tsh\nState:\tS\nTgid:\t7\nPPid:\t1\nUid:\t0\t0\nVmRSS:\t  12 kB\nThreads:\t1\n"};
     },
     [](Bytes input) { return process::parse_status(text_of(input)).pid == 7; }},
    {[] { return Seeds{"1000-2000 r-xp 00003000 fe:01 42     /bin/a b (deleted)\n"}; },
     [](Bytes input) { return !process::parse_executable_maps(text_of(input)).empty(); }},
    {[] { return Seeds{"1000-2000 rw-p 00000000 00:00 0    [heap]\nRss:    4 kB\nAnonymous:   4 kB\n"}; },
     [](Bytes input) { return !process::parse_areas(text_of(input)).empty(); }},
    {[] { return Seeds{"3:memory:/docker/" + std::string(64, 'a') + "\n0::/system.slice/nginx.service\n"}; },
     run_cgroups},
};

}  // namespace

const FuzzTarget kText{"text", [] { return seeds_of(kTextParts); },
                       [](Bytes input) { return run_one_of(kTextParts, input); }};

}  // namespace allocprof::fuzz
