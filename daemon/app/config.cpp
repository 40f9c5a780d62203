#include "daemon/app/config.h"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "cli/flags/flags.h"
#include "daemon/select/settings.h"

namespace allocprof {
namespace {

using Flags = std::vector<std::string>;

// One key of the file, as the flags that it stands for.
struct Setting {
  std::string name;
  FlagKind kind;
  Flags flags;
};

// The capture settings that an override starts from.
struct Inherited {
  std::vector<Setting> keys;
  wire::CaptureSettings command_line;
};

Flags joined(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool has_key(const std::vector<Setting>& settings, const std::string& name) {
  return std::ranges::count(settings, name, &Setting::name) != 0;
}

std::string flag_name(std::string_view key) {
  std::string name = lowercase(key);
  std::ranges::replace(name, '_', '-');
  return name;
}

// Leaves out the last flags, which are the command line's.
std::string flags_line(std::string line, Flags flags, size_t left_out) {
  flags.resize(flags.size() - left_out);
  std::ranges::sort(flags);
  line += ':';
  for (const std::string& flag : flags) line += " " + printable(flag);
  return line + "\n";
}

// For a line that is not TOML. What an editor does not show comes first.
std::string_view cure_for(std::string_view line) {
  if (line.find('\r') < line.size() - 1) return "end its lines with LF or CRLF, not CR alone";
  if (line.find("\u00a0") != std::string_view::npos) return "replace its no-break space with a plain one";
  if (line.find('=') == std::string_view::npos) return "a line is key = value, [[override]] or a # comment";
  return "text needs plain quotes, as in sample = \"512k\"";
}

class ConfigReader {
 public:
  explicit ConfigReader(std::string path) : path_(std::move(path)) {}

  Result<Settings> read(const Flags& command_line, const toml::table& file) const {
    const auto top = read_table(file, false);
    if (!top) return fail(top.error());
    const Flags flags = beneath(command_line, *top);
    auto options = parse_flags(flags);
    if (!options) return fail(options.error());

    Settings settings{std::move(*options)};
    settings.as_flags = flags_line("settings", flags, command_line.size());
    if (flags::names_any_target(settings.options.attach.targets()))
      settings.rules.push_back(settings.options.attach);
    for (const Setting& setting : *top) {
      if (setting.kind.is_target || setting.kind.is_capture || setting.name == "log-level") continue;
      settings.start_up_flags.insert(setting.flags.begin(), setting.flags.end());
    }
    const auto given = parse_flags(command_line);
    if (!given) return fail(given.error());
    Inherited inherited{*top, given->attach.capture()};
    std::erase_if(inherited.keys, [&](const Setting& setting) {
      const bool gave_way = !setting.flags.empty() && std::ranges::count(flags, setting.flags[0]) == 0;
      return !setting.kind.is_capture || gave_way;
    });
    for (const auto& [key, value] : file) {
      if (flag_name(key.str()) != "override") continue;
      if (!value.is_array_of_tables()) return refuse(key, "write each override under a heading [[override]]");
      for (const toml::node& table : *value.as_array()) {
        if (auto added = add_override(*table.as_table(), inherited, settings); !added)
          return fail(added.error());
      }
    }
    return settings;
  }

 private:
  Failure refuse(const toml::key& key, std::string_view reason) const {
    return fail(fmt::format("{}: line {}: {}: {}", path_, key.source().begin.line, key.str(), reason));
  }

  // A setting gives way to any flag above it that it would contradict or repeat.
  static Flags beneath(Flags above, const std::vector<Setting>& settings) {
    for (const Setting& setting : settings) {
      if (Flags both = joined(setting.flags, above); parse_flags(both)) above = std::move(both);
    }
    return above;
  }

  Result<> add_override(const toml::table& table, Inherited inherited, Settings& settings) const {
    const auto own = read_table(table, true);
    if (!own) return fail(own.error());
    // A switch that is off has no flag with which to contradict the one above it.
    std::erase_if(inherited.keys, [&](const Setting& setting) {
      return !setting.kind.takes_value && has_key(*own, setting.name);
    });
    if (has_key(*own, "exact")) inherited.command_line.clear_exact();
    const Flags flags = beneath(beneath({}, *own), inherited.keys);
    auto options = parse_flags(flags);
    if (!options) return fail(options.error());
    if (!flags::names_any_target(options->attach.targets())) {
      return fail(fmt::format("{}: line {}: override: say whom it is for, with pid, name, cgroup or unit",
                              path_, table.source().begin.line));
    }
    *options->attach.mutable_capture() =
        select::with_defaults(options->attach.capture(), inherited.command_line);
    settings.rules.push_back(options->attach);
    settings.as_flags += flags_line("override", flags, 0);
    return {};
  }

  Result<std::vector<Setting>> read_table(const toml::table& table, bool is_override) const {
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [key, value] : table) entries.emplace_back(&key, &value);
    std::ranges::sort(entries, {}, [](const auto& entry) { return entry.first->source().begin.line; });

    std::vector<Setting> settings;
    Flags so_far;
    for (const auto& [key, value] : entries) {
      const std::string name = flag_name(key->str());
      if (name == "override" && !is_override) continue;
      const auto kind = kinds_.find(name);
      if (kind == kinds_.end())
        return refuse(*key, "there is no such setting; the keys are the flags in `allocprofd --help`");
      if (is_override && (name == "all" || !(kind->second.is_target || kind->second.is_capture))) {
        return refuse(*key, "this cannot be overridden; move it above the first [[override]]");
      }
      const auto flags = flags_for(name, kind->second, *value);
      if (!flags) return refuse(*key, flags.error().message);
      so_far = joined(std::move(so_far), *flags);
      if (const auto parsed = parse_flags(so_far); !parsed) return refuse(*key, parsed.error().message);
      settings.push_back({name, kind->second, *flags});
    }
    return settings;
  }

  static Result<Flags> flags_for(const std::string& name, const FlagKind& kind, const toml::node& value) {
    if (!kind.takes_value) {
      if (!value.is_boolean()) return fail("write true or false, without quotes");
      if (*value.value<bool>()) return Flags{"--" + name};
      return name == "fast" ? Flags{"--no-fast"} : Flags{};
    }
    const toml::array* list = value.as_array();
    Flags flags;
    for (size_t at = 0; at < (list != nullptr ? list->size() : 1); at++) {
      const toml::node& one = list != nullptr ? (*list)[at] : value;
      if (!one.is_string() && !one.is_number())
        return fail("write a number, a string in quotes, or a list of them");
      const std::string text = one.is_string()    ? *one.value<std::string>()
                               : one.is_integer() ? std::to_string(*one.value<int64_t>())
                                                  : fmt::format("{}", *one.value<double>());
      if (text.empty()) return fail("the value is empty");
      flags.push_back(fmt::format("--{}={}", name, text));
    }
    return flags;
  }

  std::string path_;
  std::map<std::string, FlagKind> kinds_ = flag_kinds();
};

}  // namespace

Result<Settings> parse_settings(const Flags& command_line, std::string_view toml, const std::string& path) {
  if (toml.starts_with("\xff\xfe") || toml.starts_with("\xfe\xff"))
    return fail(path + ": line 1: the file is in UTF-16; save it as UTF-8");
  try {
    return ConfigReader(path).read(command_line, toml::parse(toml));
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    for (size_t skipped = 1; skipped < line; skipped++)
      toml.remove_prefix(std::min(toml.find('\n'), toml.size() - 1) + 1);
    toml.remove_prefix(std::min(toml.find_first_not_of(" \t\xef\xbb\xbf"), toml.size()));
    constexpr size_t kLongestKey = 40;
    const std::string_view key = toml.substr(0, std::min(toml.find_first_of(" \t=\r\n"), kLongestKey));
    return fail(fmt::format("{}: line {}: {}: not TOML; {} ({})", path, line, key,
                            cure_for(toml.substr(0, toml.find('\n'))), error.description()));
  }
}

Result<Settings> load_settings(const Flags& command_line) {
  constexpr size_t kMaxConfigBytes = size_t{256} << 10;
  const auto options = parse_flags(command_line);
  if (!options) return fail(options.error());
  const auto text = options->config.empty() ? std::string() : read_file(options->config, kMaxConfigBytes);
  if (!text) return fail(text.error().message + "; --config takes a TOML file of up to 256 KiB");
  return parse_settings(command_line, *text, options->config);
}

}  // namespace allocprof
