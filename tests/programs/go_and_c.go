// Calls malloc from many goroutines while their stacks grow and the collector runs. Given an argument,
// it keeps 96 MiB in its own heap instead, between the same steps as unseen.c.
// build: GOCACHE=$PWD/.go-cache go build -o {out} {src}
package main

/*
#include <stdlib.h>
static void* volatile block;
__attribute__((noinline)) void site_in_c(void) { block = malloc(123); }
*/
import "C"

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"sync"
)

func descend(depth int) int {
	if depth == 0 {
		C.site_in_c()
		runtime.GC()
		return 0
	}
	return descend(depth-1) + 1
}

func grow() {
	var kept [][]byte
	fmt.Println(os.Getpid())
	fmt.Scanln()
	for i := 0; i < 96; i++ {
		kept = append(kept, bytes.Repeat([]byte{1}, 1<<20))
	}
	fmt.Println("ok")
	fmt.Scanln()
	runtime.KeepAlive(kept)
}

func main() {
	if len(os.Args) > 1 {
		grow()
		return
	}
	var group sync.WaitGroup
	for i := 0; i < 40; i++ {
		group.Add(1)
		go func(depth int) {
			defer group.Done()
			descend(depth)
		}(i * 200)
	}
	group.Wait()
	fmt.Println("unharmed")
}
