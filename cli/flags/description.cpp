#include "cli/flags/description.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/text.h"

namespace allocprof::flags {
namespace {

void read_offer(const std::string& type_name, Argument& argument) {
  if (type_name.starts_with("FILE") || type_name == "PATH") argument.offer = Offer::kFiles;
  if (type_name.starts_with("PID")) argument.offer = Offer::kPids;
  if (type_name == "DIR") argument.offer = Offer::kFolders;
  if (type_name == "UNIT") argument.offer = Offer::kUnits;
  if (argument.offer != Offer::kNothing) return;
  for (const std::string& word : CLI::detail::split(type_name, '|')) {
    if (!word.empty() && word == lowercase(word)) argument.words.push_back(word);
  }
  if (!argument.words.empty()) argument.offer = Offer::kWords;
}

Argument describe_option(const CLI::Option& option) {
  Argument argument{.name = option.get_name(), .group = option.get_group(), .help = option.get_description()};
  if (!option.get_snames().empty()) argument.short_name = "-" + option.get_snames()[0];
  if (option.get_items_expected_max() > 0) {
    argument.value_name =
        option.get_option_text().empty() ? option.get_type_name() : option.get_option_text();
    read_offer(option.get_type_name(), argument);
  }
  return argument;
}

std::string usage_of(const CLI::App& app) {
  const std::string name =
      app.get_parent() ? app.get_parent()->get_name() + " " + app.get_name() : app.get_name();
  const std::string line = dynamic_cast<const CLI::Formatter&>(*app.get_formatter()).make_usage(&app, name);
  return CLI::detail::trim_copy(line.substr(line.find(name)));
}

}  // namespace

std::vector<std::string> Command::flag_names() const {
  std::vector<std::string> names(flags.size());
  std::ranges::transform(flags, names.begin(), &Argument::name);
  return names;
}

std::vector<std::string> Command::command_names() const {
  std::vector<std::string> names(commands.size());
  std::ranges::transform(commands, names.begin(), &Command::name);
  return names;
}

Command describe(const CLI::App& app) {
  Command command{.name = app.get_name(),
                  .summary = app.get_description(),
                  .usage = usage_of(app),
                  .runs_program = app.get_prefix_command()};
  for (const std::string& group : app.get_groups()) {
    for (const CLI::Option* option : app.get_options()) {
      if (group.empty() || option->get_group() != group) continue;
      (option->get_positional() ? command.positionals : command.flags).push_back(describe_option(*option));
    }
  }
  // The examples are the indented lines of the footer.
  for (const std::string& line : CLI::detail::split(app.get_footer(), '\n')) {
    if (line.starts_with(' ')) command.examples.push_back(CLI::detail::trim_copy(line));
  }
  for (const CLI::App* subcommand : app.get_subcommands({}))
    command.commands.push_back(describe(*subcommand));
  return command;
}

}  // namespace allocprof::flags
