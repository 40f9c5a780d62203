// Keeps 300 objects of 64 bytes, drops 200 more, and collects.
import core.memory : GC;

class Item { long[5] fields; }

__gshared Item[300] basket;
__gshared Item last;

void fillBasket() { foreach (ref item; basket) item = new Item; }
void browse() { foreach (i; 0 .. 200) last = new Item; }

void main() {
  fillBasket();
  browse();
  GC.collect();
}
