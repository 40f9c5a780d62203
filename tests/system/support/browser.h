// Headless Chromium or Firefox, driven with real clicks and keys. Chromium is reached through chromedriver,
// and Firefox through its own Marionette port, since Debian has no geckodriver; the commands are WebDriver's
// in both. Neither browser can resolve a name, so they reach nothing but loopback.
#pragma once

#include <memory>

#include "tests/system/support/daemon.h"

namespace allocprof::test {

// WebDriver's characters for keys that have none.
inline const std::string kTab = "\ue004", kEnter = "\ue007", kEscape = "\ue00c", kLeft = "\ue012",
                         kUp = "\ue013", kRight = "\ue014", kDown = "\ue015";

class Browser {
 public:
  // `name` is "chromium" or "firefox". The JavaScript in `helpers` is in scope of every expression.
  explicit Browser(const std::string& name, std::string helpers = "");
  ~Browser();

  void open(const std::string& url) { command("Navigate", "/url", {{"url", url}}); }
  void reload() { command("Refresh", "/refresh"); }
  void back() { command("Back", "/back"); }
  // No browser makes its window as narrow as a phone, so this shows the page in a frame of that width.
  void open_at_width(const std::string& url, int pixels);

  // The value of a JavaScript expression.
  Json see(const std::string& expression);
  // Waits until the expression is true, and throws if it never is.
  void await(const std::string& expression);
  // These take an expression that gives an element.
  void click(const std::string& element) { use_mouse(element, {"pointerDown", "pointerUp"}); }
  void point_at(const std::string& element) { use_mouse(element, {}); }
  void choose(const std::string& option);
  void press(const Args& keys);

 private:
  void use_mouse(const std::string& element, const Args& actions);
  void start_chromium();
  void start_firefox();
  Json command(const std::string& name, const std::string& path, const Json& body = Json::object());
  Json ask_chromedriver(const std::string& method, const std::string& path, const Json& body);
  void send(std::string_view bytes);
  // Reads up to and including `end`, or else `count` bytes.
  std::string receive(std::string_view end, size_t count = 0);
  Json receive_from_marionette();

  bool is_firefox_;
  std::string helpers_;
  TempDir home_;
  std::unique_ptr<Child> process_;
  Fd socket_;
  std::string unread_;
  std::string session_;
  int commands_ = 0;
};

}  // namespace allocprof::test
