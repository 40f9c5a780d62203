#include "tests/system/support/pprof.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace allocprof::test {
namespace {

std::string gunzip(const std::string& path) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file || gzdirect(file.get())) throw std::runtime_error(path + " is missing or not gzipped");
  std::string bytes;
  std::array<char, 65536> part{};
  for (int size = 0; (size = gzread(file.get(), part.data(), part.size())) > 0;)
    bytes.append(part.data(), size);
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error != Z_OK) throw std::runtime_error(path + " is damaged");
  return bytes;
}

int64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.at(0));
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 127U} << shift;
    if (byte < 128) return static_cast<int64_t>(value);
  }
  throw std::runtime_error("a varint is too long");
}

// A protobuf message. Every field is kept as its bytes, so packed and unpacked numbers read alike.
class Message {
 public:
  explicit Message(std::string_view bytes) {
    while (!bytes.empty()) {
      const int64_t key = take_varint(bytes);
      const size_t size = take_size(key & 7, bytes);
      if (size > bytes.size()) throw std::runtime_error("a field runs past its message");
      fields_[key >> 3].push_back(bytes.substr(0, size));
      bytes.remove_prefix(size);
    }
  }

  std::vector<std::string_view> all(int field) const {
    return fields_.contains(field) ? fields_.at(field) : std::vector<std::string_view>{};
  }
  std::vector<Message> messages(int field) const {
    const auto parts = all(field);
    return {parts.begin(), parts.end()};
  }
  std::vector<int64_t> numbers(int field) const {
    std::vector<int64_t> values;
    for (std::string_view bytes : all(field)) {
      while (!bytes.empty()) values.push_back(take_varint(bytes));
    }
    return values;
  }
  int64_t number(int field) const { return fields_.contains(field) ? numbers(field).back() : 0; }

 private:
  static size_t take_size(int64_t wire_type, std::string_view& bytes) {
    if (wire_type == 2) return take_varint(bytes);
    if (wire_type != 0) return wire_type == 1 ? 8 : 4;
    std::string_view rest = bytes;
    take_varint(rest);
    return bytes.size() - rest.size();
  }

  std::map<int64_t, std::vector<std::string_view>> fields_;
};

}  // namespace

Profile read_pprof(const std::string& path) {
  const std::string bytes = gunzip(path);
  const Message top(bytes);
  const auto strings = top.all(6);
  const auto text = [&](int64_t index) { return std::string(strings.at(index)); };

  std::map<int64_t, Frame> functions;
  for (const Message& function : top.messages(5)) {
    const std::string name = text(function.number(2));
    functions[function.number(1)] = {name.substr(0, name.find('(', 1)), text(function.number(4))};
  }
  std::map<int64_t, std::vector<Frame>> locations;
  for (const Message& location : top.messages(4)) {
    auto& frames = locations[location.number(1)];
    for (const Message& line : location.messages(4)) {
      frames.push_back(functions.at(line.number(1)));
      frames.back().line = line.number(2);
    }
  }

  Profile profile;
  for (const Message& type : top.messages(1)) profile.columns.push_back(text(type.number(1)));
  for (const int64_t comment : top.numbers(13)) profile.comments.push_back(text(comment));
  for (const Message& message : top.messages(2)) {
    Sample& sample = profile.samples.emplace_back();
    for (const int64_t id : message.numbers(1)) {
      sample.frames.insert(sample.frames.end(), locations.at(id).begin(), locations.at(id).end());
    }
    const auto values = message.numbers(2);
    for (size_t i = 0; i < profile.columns.size(); ++i) sample.values[profile.columns[i]] = values.at(i);
    for (const Message& label : message.messages(3)) {
      sample.labels[text(label.number(1))] =
          label.number(2) ? text(label.number(2)) : std::to_string(label.number(3));
    }
  }
  return profile;
}

bool Sample::passes_through(const std::vector<std::string>& functions) const {
  auto wanted = functions.begin();
  for (const Frame& frame : frames) {
    if (wanted != functions.end() && frame.function == *wanted) ++wanted;
  }
  return wanted == functions.end();
}

std::ostream& operator<<(std::ostream& stream, const Totals& totals) {
  return stream << totals.alloc_objects << " blocks of " << totals.alloc_space << " bytes allocated, "
                << totals.inuse_objects << " of " << totals.inuse_space << " live";
}

Totals kept(int64_t count, int64_t size) { return {count, count * size, count, count * size}; }

Profile Profile::where(const std::function<bool(const Sample&)>& wanted) const {
  Profile chosen{columns, {}, comments};
  std::copy_if(samples.begin(), samples.end(), std::back_inserter(chosen.samples), wanted);
  return chosen;
}

Profile Profile::through(const std::vector<std::string>& functions) const {
  return where([&](const Sample& sample) { return sample.passes_through(functions); });
}

Profile Profile::labelled(const std::string& key, const std::string& value) const {
  return where(
      [&](const Sample& sample) { return sample.labels.contains(key) && sample.labels.at(key) == value; });
}

int64_t Profile::sum(const std::string& column) const {
  int64_t total = 0;
  for (const Sample& sample : samples) total += sample.values.at(column);
  return total;
}

Totals Profile::totals() const {
  return {sum("alloc_objects"), sum("alloc_space"), sum("inuse_objects"), sum("inuse_space")};
}

}  // namespace allocprof::test
