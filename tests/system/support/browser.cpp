#include "tests/system/support/browser.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/text.h"
#include "tests/system/support/web.h"

namespace allocprof::test {
namespace {

constexpr int kWindowWidth = 1400, kWindowHeight = 1000;

// Marionette switches off updates and telemetry by itself. The rest keeps Firefox off the network, and spares
// it processes that a test does not need.
constexpr std::string_view kFirefoxPreferences = R"(
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("services.settings.server", "data:,#remote-settings-dummy/v1");
user_pref("browser.startup.page", 0);
user_pref("browser.newtabpage.enabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
user_pref("fission.autostart", false);
)";

Args chromium_flags(const TempDir& home) {
  Args flags{"--headless",
             "--disable-gpu",
             "--disable-dev-shm-usage",
             "--disable-quic",
             "--no-first-run",
             "--disable-background-networking",
             "--disable-component-update",
             "--disable-sync",
             "--no-proxy-server",
             "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
             "--user-data-dir=" + home.path(),
             fmt::format("--window-size={},{}", kWindowWidth, kWindowHeight)};
  // Its sandbox does not run as root.
  if (geteuid() == 0) flags.emplace_back("--no-sandbox");
  return flags;
}

}  // namespace

Browser::Browser(const std::string& name, std::string helpers)
    : is_firefox_(name == "firefox"), helpers_(std::move(helpers)) {
  is_firefox_ ? start_firefox() : start_chromium();
}

// Chromium is a child of chromedriver, and would outlive it for a while.
Browser::~Browser() {
  try {
    if (!is_firefox_) ask_chromedriver("DELETE", "", Json::object());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "the browser did not close: %s\n", error.what());
  }
}

void Browser::start_chromium() {
  process_ =
      std::make_unique<Child>(Args{"chromedriver", "--port=0"},
                              Launch{.environment = {"HOME=" + home_.path(), "TMPDIR=" + home_.path()}});
  const std::string_view started = "successfully on port ";
  std::string line;
  while (line.find(started) == line.npos) line = process_->read_line();
  socket_ = Site{std::stoi(line.substr(line.find(started) + started.size()))}.send("");
  Json capabilities;
  capabilities["capabilities"]["alwaysMatch"]["goog:chromeOptions"]["args"] = chromium_flags(home_);
  session_ = "/" + ask_chromedriver("POST", "", capabilities).at("sessionId").get<std::string>();
}

void Browser::start_firefox() {
  write_file(home_ / "user.js", std::string(kFirefoxPreferences));
  process_ = std::make_unique<Child>(
      Args{"sh", "-c", R"(exec "$@" >&2)", "sh", "firefox-esr", "--headless", "--marionette", "--no-remote",
           "--profile", home_.path()},
      Launch{.environment = {"HOME=" + home_.path(), "TMPDIR=" + home_.path(),
                             "MOZ_DISABLE_NONLOCAL_CONNECTIONS=1", "MOZ_CRASHREPORTER_DISABLE=1",
                             fmt::format("MOZ_HEADLESS_WIDTH={}", kWindowWidth),
                             fmt::format("MOZ_HEADLESS_HEIGHT={}", kWindowHeight)}});
  std::string port;
  const auto has_port = [&] {
    port = read_file(home_ / "MarionetteActivePort").value_or("");
    return !port.empty() || !process_->running();
  };
  if (!eventually(has_port) || port.empty())
    throw std::runtime_error("Firefox did not start: " + process_->errors());
  socket_ = Site{std::stoi(port)}.send("");
  receive_from_marionette();
  command("NewSession", "");
}

void Browser::send(std::string_view bytes) {
  if (::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes))
    throw std::runtime_error("the browser has gone: " + process_->errors());
}

std::string Browser::receive(std::string_view end, size_t count) {
  while (end.empty() ? unread_.size() < count : unread_.find(end) == unread_.npos) {
    pollfd input{socket_.get(), POLLIN, 0};
    std::array<char, 65536> bytes{};
    const bool is_ready = poll(&input, 1, static_cast<int>(patience().count())) > 0;
    const ssize_t size = is_ready ? read(socket_.get(), bytes.data(), bytes.size()) : 0;
    if (size <= 0) throw std::runtime_error("the browser does not answer: " + process_->errors());
    unread_.append(bytes.data(), size);
  }
  std::string taken = unread_.substr(0, end.empty() ? count : unread_.find(end) + end.size());
  unread_.erase(0, taken.size());
  return taken;
}

Json Browser::receive_from_marionette() { return Json::parse(receive("", std::stoul(receive(":")))); }

Json Browser::ask_chromedriver(const std::string& method, const std::string& path, const Json& body) {
  const std::string text = body.dump();
  send(fmt::format("{} /session{}{} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {}\r\n\r\n{}", method,
                   session_, path, text.size(), text));
  const std::string head = lowercase(receive("\r\n\r\n"));
  const std::string_view length = "content-length:";
  const std::string reply = receive("", std::stoul(head.substr(head.find(length) + length.size())));
  if (!head.starts_with("http/1.1 200")) throw std::runtime_error(path + ": " + reply.substr(0, 600));
  return Json::parse(reply).at("value");
}

Json Browser::command(const std::string& name, const std::string& path, const Json& body) {
  if (!is_firefox_) return ask_chromedriver("POST", path, body);
  const std::string text = Json::array({0, ++commands_, "WebDriver:" + name, body}).dump();
  send(fmt::format("{}:{}", text.size(), text));
  const Json reply = receive_from_marionette();
  if (!reply.at(2).is_null()) throw std::runtime_error(name + ": " + reply[2].dump().substr(0, 600));
  return reply.at(3).contains("value") ? reply[3]["value"] : reply[3];
}

void Browser::open_at_width(const std::string& url, int pixels) {
  const std::string file = home_ / fmt::format("frame-{}.html", pixels);
  write_file(file, fmt::format(R"(<iframe src="{}" width="{}" height="800" frameborder="0"></iframe>)", url,
                               pixels));
  open("file://" + file);
  command("SwitchToFrame", "/frame", {{"id", 0}});
}

Json Browser::see(const std::string& expression) {
  try {
    return command("ExecuteScript", "/execute/sync",
                   {{"script", helpers_ + "\nreturn " + expression}, {"args", Json::array()}});
  } catch (const std::exception& error) {
    throw std::runtime_error(expression + ": " + error.what());
  }
}

void Browser::await(const std::string& expression) {
  if (!eventually([&] { return see("Boolean(" + expression + ")") == true; }))
    throw std::runtime_error("never true: " + expression + "\n" +
                             see("document.body.innerText").get<std::string>());
}

void Browser::choose(const std::string& option) {
  const Json reference = see(option);
  if (!reference.is_object()) throw std::runtime_error("there is no " + option);
  const std::string id = reference.front();
  command("ElementClick", "/element/" + id + "/click", {{"id", id}});
}

// It goes to a place, as a hand does, since a refresh may replace the element on the way.
void Browser::use_mouse(const std::string& element, const Args& actions) {
  Json move = see(fmt::format(R"(((found) => {{
      found.scrollIntoView({{ block: "center" }});
      const {{ x, y, width, height }} = found.getBoundingClientRect();
      return {{ x: Math.floor(x + width / 2), y: Math.floor(y + height / 2) }};
    }})({}))",
                              element));
  move.update({{"type", "pointerMove"}, {"duration", 0}});
  Json mouse{{"type", "pointer"}, {"id", "mouse"}, {"actions", Json::array({move})}};
  for (const std::string& type : actions) mouse["actions"].push_back({{"type", type}, {"button", 0}});
  command("PerformActions", "/actions", {{"actions", Json::array({mouse})}});
}

void Browser::press(const Args& keys) {
  Json keyboard{{"type", "key"}, {"id", "keyboard"}};
  for (const std::string& key : keys) {
    for (const char* type : {"keyDown", "keyUp"})
      keyboard["actions"].push_back({{"type", type}, {"value", key}});
  }
  command("PerformActions", "/actions", {{"actions", Json::array({keyboard})}});
}

}  // namespace allocprof::test
