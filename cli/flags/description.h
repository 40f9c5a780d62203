// A program's commands and flags as plain data, read from the CLI11 objects that parse them. The man pages,
// the completions and the suggestions for mistyped words are all made from this, so none can fall behind.
#pragma once

#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace allocprof::flags {

// What a shell can offer for a value. It is read from the option's CLI11 type name: FILE, PATH, DIR, PID and
// UNIT mean those things, and in a list such as "PCT|off" the words in lower case are offered as they are.
enum class Offer { kNothing, kWords, kFiles, kFolders, kPids, kUnits };

// A flag, or a positional argument.
struct Argument {
  std::string name;        // "--output", or "file" for a positional one.
  std::string short_name;  // "-o"; often empty.
  std::string value_name;  // "FILE"; empty if the flag takes no value.
  std::string group;       // Its heading in --help.
  std::string help;
  Offer offer = Offer::kNothing;
  std::vector<std::string> words;

  // The first sentence of the help, which is all that a completion menu has room for.
  std::string summary() const { return help.substr(0, help.find(". ")); }
};

// A program, or one of its commands. Hidden flags are left out.
struct Command {
  std::string name;
  std::string summary;
  std::string usage;
  std::vector<Argument> flags;  // Those of one group are together.
  std::vector<Argument> positionals;
  bool runs_program = false;  // Another command line follows "--".
  std::vector<std::string> examples;
  std::vector<Command> commands;

  std::vector<std::string> flag_names() const;
  std::vector<std::string> command_names() const;
};

Command describe(const CLI::App& app);

}  // namespace allocprof::flags
