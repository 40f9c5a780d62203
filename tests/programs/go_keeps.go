// A cgo program that keeps 32 MiB in Go's heap for each line of its input.
// build: GOCACHE=$PWD/.go-cache go build -o {out} {src}
package main

// #include <stdlib.h>
import "C"

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
)

var kept [][]byte

func main() {
	C.malloc(100)
	input := bufio.NewScanner(os.Stdin)
	for fmt.Println(); input.Scan(); fmt.Println() {
		kept = append(kept, bytes.Repeat([]byte{1}, 32<<20))
	}
}
