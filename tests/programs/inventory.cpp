// An ordinary C++ program. Says "up", then for each line of input adds 100 items and says "done".
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace shop {

class Inventory {
 public:
  __attribute__((noinline)) void restock() {
    for (int i = 0; i < 100; i++) shelves_[shelves_.size()] = std::vector<char>(10000);
  }

 private:
  std::map<size_t, std::vector<char>> shelves_;
};

}  // namespace shop

int main() {
  shop::Inventory inventory;
  std::cout << "up\n";
  for (std::string line; std::getline(std::cin, line); std::cout << "done\n") inventory.restock();
}
