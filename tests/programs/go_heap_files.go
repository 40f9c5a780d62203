// Writes Go's own profiles into the current folder, sampling at the rate that its argument gives.
// build: GOCACHE=$PWD/.go-cache go build -o {out} {src}
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
)

var kept [][]byte

//go:noinline
func keepBlocks() {
	for i := 0; i < 400; i++ {
		kept = append(kept[:i/2], make([]byte, 65536))
	}
}

func write(profile, path string, debug int) {
	file, err := os.Create(path)
	if err != nil || pprof.Lookup(profile).WriteTo(file, debug) != nil || file.Close() != nil {
		os.Exit(1)
	}
}

func main() {
	runtime.MemProfileRate, _ = strconv.Atoi(os.Args[1])
	keepBlocks()
	runtime.GC()
	write("heap", "heap.pb.gz", 0)
	write("heap", "heap.txt", 1)
	write("goroutine", "goroutines.pb.gz", 0)
	write("goroutine", "goroutines.txt", 1)
	write("mutex", "mutex.txt", 1)
}
