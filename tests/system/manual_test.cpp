// What the README and the manual tell a newcomer to do, done as they say it; and that their links lead
// somewhere.
#include <filesystem>
#include <regex>
#include <set>

#include "base/files.h"
#include "base/proc.h"
#include "base/text.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using HostDemo = SystemTest;
using HostWalkthrough = SystemTest;

// The demo keeps all that it makes under TMPDIR.
Launch demo_under(const TempDir& folder) { return {.environment = {"TMPDIR=" + folder.path()}}; }
Args demo_with(const std::string& bin) { return {source_path("packaging/demo"), "--bin", bin}; }

// Files, and processes whose command line or working folder names the folder.
std::vector<std::string> left_by_demo(const TempDir& folder) {
  std::vector<std::string> left;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) left.push_back(entry.path());
  for (const Pid pid : list_processes()) {
    std::error_code gone;
    const std::string traces = read_file(proc_path(pid, "cmdline")).value_or("") +
                               std::filesystem::read_symlink(proc_path(pid, "cwd"), gone).string();
    if (traces.find(folder.path()) != std::string::npos) left.push_back(printable(traces));
  }
  return left;
}

// The rows of the first table whose heading has this word.
std::vector<std::string> rows_under(const std::string& heading, const std::string& output) {
  std::vector<std::string> rows;
  bool inside = false;
  for (const std::string& line : lines_of(output)) {
    if (inside && !std::regex_search(line, std::regex("[0-9] (B|KiB|MiB|GiB) "))) break;
    if (inside) rows.push_back(line);
    inside |= line.find(heading) != std::string::npos;
  }
  return rows;
}

TEST_F(HostDemo, ShowsTheLiveHeapOfABusyRedisByNameAndLeavesNothing) {
  const Daemon bystander({});
  Launch launch = demo_under(folder_);
  launch.environment.push_back("ALLOCPROF_SOCKET=" + bystander.socket());
  const Outcome demo = run(demo_with(bin_folder()), launch);
  ASSERT_THAT(demo, Succeeds());

  const std::vector<std::string> rows = rows_under("SITE", demo.out);
  ASSERT_THAT(rows, SizeIs(6)) << demo;
  EXPECT_THAT(rows, testing::Each(Not(HasSubstr("+0x"))));
  // Most of the 64 MiB that the demo waits for are values. sdsnewlen only passes their size on.
  EXPECT_THAT(rows[0], ContainsRegex("^ *~?[0-9][0-9][0-9.]+ MiB .*StringObject"));
  EXPECT_THAT(rows, Contains(HasSubstr("zslInsert")));

  EXPECT_THAT(left_by_demo(folder_), IsEmpty());
  EXPECT_THAT(bystander.json({"status"}).at("processes"), IsEmpty());
}

TEST_F(HostDemo, LeavesNothingAfterAnInterrupt) {
  Child demo(demo_with(bin_folder()), demo_under(folder_));
  while (!demo.read_line().starts_with("$ allocprofd")) {
  }
  ASSERT_THAT(left_by_demo(folder_), Not(IsEmpty()));
  // A terminal sends ^C to the whole process group.
  kill(-demo.pid(), SIGINT);
  EXPECT_EQ(demo.wait(), 128 + SIGINT);
  EXPECT_THAT(left_by_demo(folder_), IsEmpty());
}

TEST_F(HostDemo, SaysWhyTheDaemonFailedAndLeavesNothing) {
  const TempDir bin;
  std::filesystem::create_symlink(cli_path(), bin / "allocprof");
  write_file(bin / "allocprofd", "#!/bin/sh\necho 'this kernel has no BTF' >&2\nexit 1\n");
  std::filesystem::permissions(bin / "allocprofd", std::filesystem::perms::owner_all);
  Child demo(demo_with(bin.path()), demo_under(folder_));
  EXPECT_EQ(demo.wait(), 1);
  EXPECT_THAT(demo.errors(), HasSubstr("this kernel has no BTF"));
  EXPECT_THAT(left_by_demo(folder_), IsEmpty());
}

// "shop.c:N", for the line that allocates what the server's 404 path fails to free.
std::string planted_leak() {
  const std::vector<std::string> lines = lines_of(contents(source_path("tests/programs/shop.c")));
  const auto found = std::ranges::find(lines, "  char* request = malloc(kRequestSize);");
  if (found == lines.end()) throw std::runtime_error("shop.c has lost its leak");
  return "shop.c:" + std::to_string(found - lines.begin() + 1);
}

std::vector<std::string> rows_called_leaks(const std::string& output) {
  std::vector<std::string> rows = lines_of(output);
  std::erase_if(rows,
                [](const std::string& row) { return !std::regex_search(row, std::regex("^ *leak  ")); });
  return rows;
}

TEST_F(HostWalkthrough, ItsCommandsLeadToThePlantedLine) {
  const std::string page = contents(source_path("docs/walkthrough.md"));
  // The test is root already, and the machine may have no sudo.
  std::string script = "sudo() { \"$@\"; }\nPATH=$0:$PATH\n";
  for (const std::string& line : lines_of(page)) {
    if (line.starts_with("$ ")) script += line.substr(2) + "\n";
  }
  std::filesystem::create_directory_symlink(source_path("tests"), folder_ / "tests");
  Child reader({"bash", "-ec", script, bin_folder()},
               {.directory = folder_.path(), .environment = {"ALLOCPROF_SOCKET=" + folder_ / "socket"}});
  // Waiting comes first: after a failure, the server would keep the output open.
  ASSERT_EQ(reader.wait(), 0) << reader.errors();
  const Outcome outcome = reader.finish();

  const auto names_the_leak = ElementsAre(ContainsRegex("read_request +" + planted_leak() + "$"));
  EXPECT_THAT(rows_called_leaks(outcome.out), names_the_leak) << outcome;
  EXPECT_THAT(rows_called_leaks(page), names_the_leak);
  EXPECT_THAT(outcome.out, HasSubstr("404 Not Found"));
}

// The lines of a Markdown file that are outside its fenced blocks.
std::vector<std::string> prose_of(const std::filesystem::path& page) {
  std::vector<std::string> prose;
  bool fenced = false;
  for (const std::string& line : lines_of(contents(page))) {
    if (line.starts_with("```")) fenced = !fenced;
    if (!fenced) prose.push_back(line);
  }
  return prose;
}

// GitHub's rule: lower case, without punctuation, with hyphens for spaces, and a number after a repeat.
std::set<std::string> anchors_of(const std::filesystem::path& page) {
  const std::regex heading("#+ +(.*)"), link(R"(\]\([^)]*\))"), punctuation("[^a-z0-9_ -]");
  std::set<std::string> anchors;
  for (const std::string& line : prose_of(page)) {
    std::smatch found;
    if (!std::regex_match(line, found, heading)) continue;
    std::string name =
        std::regex_replace(lowercase(std::regex_replace(found.str(1), link, "")), punctuation, "");
    std::ranges::replace(name, ' ', '-');
    std::string anchor = name;
    for (int repeat = 1; !anchors.insert(anchor).second; ++repeat)
      anchor = name + "-" + std::to_string(repeat);
  }
  return anchors;
}

std::vector<std::string> broken_links_in(const std::filesystem::path& page) {
  const std::regex code("`[^`]*`"), link(R"(\]\(([^)# ]*)(#([^) ]*))?\))");
  std::vector<std::string> broken;
  for (const std::string& line : prose_of(page)) {
    const std::string text = std::regex_replace(line, code, "");
    for (std::sregex_iterator found(text.begin(), text.end(), link), end; found != end; ++found) {
      const std::string file = found->str(1), anchor = found->str(3);
      if (file.find("://") != std::string::npos) continue;
      const std::filesystem::path target = file.empty() ? page : page.parent_path() / file;
      if (!std::filesystem::exists(target) || (!anchor.empty() && !anchors_of(target).contains(anchor)))
        broken.push_back(file + found->str(2));
    }
  }
  return broken;
}

TEST(HostLinks, AMissingFileOrHeadingIsFound) {
  const TempDir folder;
  write_file(folder / "b.md", "# Why is `RSS` high?\n```\n# A comment\n```\n");
  write_file(folder / "a.md",
             "# Top\n[1](b.md#why-is-rss-high) [2](#top) [3](https://example.org/x) `[4](code)`\n"
             "[5](c.md) [6](b.md#a-comment) ![7](#bottom)\n");
  EXPECT_THAT(broken_links_in(folder / "a.md"), ElementsAre("c.md", "b.md#a-comment", "#bottom"));
}

TEST(HostLinks, EveryLinkOfTheManualResolvesAndTheReadmeListsEveryPage) {
  EXPECT_THAT(broken_links_in(source_path("README.md")), IsEmpty()) << "README.md";
  const std::string readme = contents(source_path("README.md"));
  for (const auto& entry : std::filesystem::directory_iterator(source_path("docs"))) {
    if (entry.path().extension() != ".md") continue;
    const std::string name = "docs/" + entry.path().filename().string();
    EXPECT_THAT(broken_links_in(entry.path()), IsEmpty()) << name;
    EXPECT_TRUE(readme.find("(" + name) != std::string::npos) << "the README has no link to " << name;
  }
}

}  // namespace
}  // namespace allocprof::test
