// Keeps every document that it parses, in nested containers.
// build: g++ -std=c++20 -O1 -g1 {src} -o {out}
#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace shop {

template <class Key, class Value>
class OrderHistory {
 public:
  __attribute__((noinline)) void record(const Key& customer, const std::string& text) {
    orders_[customer][text.size()].push_back(nlohmann::json::parse(text));  // The leak.
  }

 private:
  std::map<Key, Value> orders_;
};

}  // namespace shop

int main() {
  shop::OrderHistory<std::string, std::map<size_t, std::vector<nlohmann::json>>> history;
  const std::string order = R"({"lines": [{"item": "a name too long to be stored in place", "count": 2}]})";
  for (int customer = 0; customer < 2000; customer++) history.record(std::to_string(customer % 50), order);
  _exit(0);
}
