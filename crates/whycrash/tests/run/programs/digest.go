// Hashes with whatever the CPU offers, and recovers from a nil dereference. With an argument it dies of another.
package main

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"os"
)

var nowhere *int

//go:noinline
func recovered() {
	defer func() { fmt.Println(recover() != nil) }()
	*nowhere = 1
}

//go:noinline
func fatal() { *nowhere = 2 }

func main() {
	data := make([]byte, 1<<20)
	fmt.Println(sha256.Sum256(data), crc32.ChecksumIEEE(data))
	recovered()
	if len(os.Args) > 1 {
		fatal()
	}
	os.Exit(2)
}
