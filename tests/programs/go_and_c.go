// Calls malloc from many goroutines while their stacks grow and the collector runs.
// build: GOCACHE=$PWD/.go-cache go build -o {out} {src}
package main

/*
#include <stdlib.h>
static void* volatile block;
__attribute__((noinline)) void site_in_c(void) { block = malloc(123); }
*/
import "C"

import (
	"fmt"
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

func main() {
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
