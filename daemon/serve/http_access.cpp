#include "daemon/serve/http_access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace allocprof::serve {
namespace {

// Even in hex, this is 64 bits, which cannot be guessed over a network.
constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 1024;
constexpr std::string_view kTokenCure =
    "make one with: (umask 077; od -vAn -N24 -tx1 /dev/urandom | tr -dc 0-9a-f > FILE)";

struct Authority {
  std::string host;  // Lowercase, without brackets or a final dot.
  std::string port;
};

Authority split_authority(std::string_view text) {
  const size_t colon = text.ends_with(']') ? text.npos : text.rfind(':');
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.ends_with('.')) host.remove_suffix(1);
  return {lowercase(host), colon == text.npos ? "" : std::string(text.substr(colon + 1))};
}

bool is_number(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isdigit); }

std::string trimmed(std::string_view text) {
  return std::string(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

Result<std::string> read_token(const std::string& path) {
  const auto refusal = [&](std::string_view cause) {
    return fail(fmt::format("the token file {} {}; {}", printable(path), cause, kTokenCure));
  };
  if (path.empty()) return fail(fmt::format("--listen needs --token-file FILE; {}", kTokenCure));
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK);
  if (!file) return refusal("cannot be opened: " + std::generic_category().message(file.error().code));
  struct stat status{};
  if (fstat(file->get(), &status) != 0 || !S_ISREG(status.st_mode)) return refusal("is not a regular file");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return fail(
        fmt::format("the token file {0} is open to other users; run: chmod 600 {0}", printable(path)));
  }
  const std::string contents = read_all(file->get(), 2 * kMaxTokenBytes).value_or("");
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string token =
      trimmed(contents.substr(contents.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  // The HTTP library would decode a % in a header.
  const auto is_plain = [](char byte) { return absl::ascii_isgraph(byte) && byte != '%'; };
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, is_plain)) {
    return refusal(fmt::format("must hold one word of {} to {} ASCII characters, without %", kMinTokenBytes,
                               kMaxTokenBytes));
  }
  return token;
}

// This takes as long wherever the two differ, so its time does not give the secret away.
bool is_same_secret(std::string_view offered, std::string_view secret) {
  if (offered.size() != secret.size()) return false;
  volatile int difference = 0;
  for (size_t i = 0; i < secret.size(); ++i) difference = difference | (offered[i] ^ secret[i]);
  return difference == 0;
}

}  // namespace

Result<ListenAddress> parse_listen_address(std::string_view text) {
  const auto [host, port] = is_number(text) ? Authority{"", std::string(text)} : split_authority(text);
  uint32_t number = 0;
  const bool lacks_brackets = host.find(':') != host.npos && !text.starts_with('[');
  if (lacks_brackets || !is_number(port) || !absl::SimpleAtoi(port, &number) || number > UINT16_MAX) {
    return fail(fmt::format("'{}' is not an address; give one like 9464, 0.0.0.0:9464 or [::1]:9464",
                            printable(text)));
  }
  return ListenAddress{host.empty() ? "127.0.0.1" : host, static_cast<uint16_t>(number)};
}

Result<HttpAccess> HttpAccess::load(const HttpOptions& options) {
  auto token = read_token(options.token_file);
  if (!token) return fail(token.error());
  HttpAccess access;
  access.token_ = std::move(*token);
  access.hosts_ = {"localhost", options.address.host};
  for (const std::string& name : options.allowed_hosts) access.hosts_.push_back(split_authority(name).host);
  return access;
}

bool HttpAccess::allows_host(std::string_view header) const {
  const auto [host, port] = split_authority(header);
  in6_addr address{};
  if (host.empty() || !is_number(port) || host.find('\0') != host.npos) return false;
  return std::ranges::count(hosts_, host) > 0 || inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool HttpAccess::allows_credentials(std::string_view header) const {
  const size_t space = header.find(' ');
  if (space == header.npos) return false;
  const std::string scheme = lowercase(header.substr(0, space)), value = trimmed(header.substr(space));
  if (scheme == "bearer") return is_same_secret(value, token_);
  std::string pair;
  if (scheme != "basic" || !absl::Base64Unescape(value, &pair)) return false;
  const size_t colon = pair.find(':');
  return colon != pair.npos && is_same_secret(pair.substr(colon + 1), token_);
}

}  // namespace allocprof::serve
