// Growth in place costs the added pages; GC.free and GC.realloc end a block without a collection.
// build: ldc2 -g {src} -of={out}
// build: ldc2 -g -link-defaultlib-debug {src} -of={out}
// build: gdc -g -O2 -static-libphobos {src} -o {out}
// only: auto
// allocator: d
import core.memory : GC;

__gshared void*[4] kept;
__gshared int[] numbers;

void require(bool condition)
{
    if (!condition)
        throw new Exception("the collector did not do what this case is about");
}

void main()
{
    GC.disable();
    kept[0] = GC.malloc(8192);                           // here: alloc_objects=1 alloc_space=8192 inuse_space=0
    require(GC.extend(kept[0], 12_288, 12_288) == 20_480); // here: alloc_space=12288 inuse_space=20480
    kept[1] = GC.malloc(4097);                           // here: alloc_objects=1 alloc_space=8192 inuse_space=0
    require(GC.extend(kept[0], 4096, 4096) == 0);        // here: alloc_objects=0
    require(GC.realloc(kept[1], 40_000) is kept[1]);     // here: alloc_space=32768 inuse_space=0
    require(GC.realloc(kept[1], 9000) is kept[1]);       // here: alloc_objects=0 inuse_space=12288
    kept[2] = GC.malloc(100);                            // here: alloc_space=128 inuse_space=0
    require(GC.realloc(kept[2], 120) is kept[2]);        // here: alloc_objects=0
    kept[2] = GC.realloc(kept[2], 300);                  // here: alloc_objects=1 alloc_space=368 inuse_space=368
    GC.free(kept[2] + 16);
    foreach (size; 1 .. 2049)
        GC.free(GC.malloc(size));                        // here: alloc_objects=2048 alloc_space=2480640 inuse_space=0
    numbers.reserve(100);                                // here: alloc_objects=1 alloc_space=512
    foreach (number; 0 .. 100)
        numbers ~= number;                               // here: alloc_objects=0
}
