// Does what each line of its input names, and answers with the collector's own figures.
// build: ldc2 -g {src} -of={out}
// build: gdc -g -O2 {src} -o {out}_gdc
// build: ldc2 -g -O2 -link-defaultlib-shared=false {src} -of={out}_static -L-lz
// build: gdc -g -no-pie {src} -o {out}_fixed
module app;

import core.memory : GC;
import core.stdc.stdio;
import core.stdc.string : strcmp;
import core.sys.posix.sys.wait : waitpid;
import core.sys.posix.unistd : _exit, fork, getpid;
import core.thread : Fiber, Thread;
import core.time : MonoTime;

class Order { long[6] fields; }
struct Pair(T) { T first, second; }
enum Colour { red, green }
class Faulty { ~this() { throw new Exception("from a finalizer"); } }

__gshared Order[] orders;
__gshared void[][4] held;
__gshared void*[16] samples;
__gshared int[string] counts;
__gshared int delegate() callback;

pragma(inline, false):

void types(int captured)
{
    samples[0] = cast(void*) new Order;
    samples[1] = new Pair!int;
    samples[2] = (new Order[3]).ptr;
    samples[3] = (new string[3]).ptr;
    samples[4] = (new Colour[3]).ptr;
    samples[5] = (new double*[2][3]).ptr;
    samples[6] = GC.malloc(10);
    void[] bytes;
    bytes.length = 20;
    samples[7] = bytes.ptr;
    counts["one"] = 1;
    callback = () => captured;
    samples[8] = (new void delegate(int)[3]).ptr;
    samples[9] = (new int function()[3]).ptr;
}

void mixture(size_t slot)
{
    auto mine = new void[][1500];
    ubyte[] growing;
    foreach (i, ref block; mine)
    {
        // Sizes that fill their pages: usedSize counts a page's leftover bytes too.
        block = new ubyte[(16 << (i % 10)) - 8];
        if (i % 3 != 0)
            block = null;
        if (i % 10 == 0)
            growing.length += 4096;
    }
    held[slot] = mine;
}

void threads()
{
    static void delegate() job(size_t slot) { return () => mixture(slot); }
    Thread[4] all;
    foreach (slot, ref thread; all)
        thread = new Thread(job(slot)).start();
    foreach (thread; all)
        thread.join();
}

void collecting_threads()
{
    Thread[3] all;
    foreach (ref thread; all)
        thread = new Thread(() { foreach (round; 0 .. 10) { keep_orders(200); GC.collect(); } }).start();
    foreach (thread; all)
        thread.join();
}

void keep_orders(size_t count)
{
    auto made = make_list(count);
    foreach (ref order; made)
        order = new Order;
    orders = made;
}

Order[] make_list(size_t count) { return new Order[count]; }

void in_fiber()
{
    auto fiber = new Fiber(() { foreach (i; 0 .. 5) { keep_orders(10); Fiber.yield(); } });
    while (fiber.state != Fiber.State.TERM)
        fiber.call();
}

// The Error leaves the collector through the very functions that are probed.
void faulty_finalizer()
{
    GC.enable();
    try
        while (true)
            samples[0] = cast(void*) new Faulty;
    catch (Error error)
        puts("caught");
    fflush(stdout);
    _exit(0);
}

void forgetful_child()
{
    const child = fork();
    if (child != 0)
        return cast(void) waitpid(child, null, 0);
    orders[] = null;
    GC.collect();
    _exit(0);
}

// Scanning is conservative: a stale pointer on the main stack would keep a whole list alive.
void on_own_stack(void function() action) { new Thread(action).start().join(); }

long nanos_for(void function() action)
{
    const start = MonoTime.currTime;
    action();
    return (MonoTime.currTime - start).total!"nsecs";
}

extern (C) __gshared string[] rt_options = ["gcopt=parallel:0 disable:1"];

void main()
{
    printf("%d\n", getpid());
    fflush(stdout);
    for (char[32] word; scanf("%31s", word.ptr) == 1; fflush(stdout))
    {
        bool says(const char* command) { return strcmp(word.ptr, command) == 0; }
        if (says("used")) { printf("%zu\n", GC.stats.usedSize); continue; }
        if (says("collections")) { printf("%zu\n", GC.profileStats.numCollections); continue; }
        if (says("time-orders")) { printf("done %ld\n", nanos_for(() => keep_orders(20_000)) / 20_000); continue; }
        if (says("time-collect")) { printf("done %ld\n", nanos_for(() => GC.collect())); continue; }
        if (says("up")) { puts("up"); continue; }
        // The runtime's first lock takes a page of 48-byte blocks, which leaves 16 bytes over.
        if (says("warm-up")) on_own_stack(() {});
        if (says("types")) types(1);
        if (says("threads")) threads();
        if (says("collecting-threads")) collecting_threads();
        if (says("orders")) on_own_stack(() => keep_orders(1000));
        if (says("many-orders")) on_own_stack(() => keep_orders(100_000));
        if (says("fiber")) in_fiber();
        if (says("finalizer")) faulty_finalizer();
        if (says("fork")) forgetful_child();
        if (says("collect")) GC.collect();
        puts("ok");
    }
}
