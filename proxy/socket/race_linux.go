//go:build race

package socket

import "golang.org/x/sys/unix"

// Only these tell the race detector which bytes a call touches.

func read(fd int, p, _ []byte) (int, error)     { return unix.Read(fd, p) }
func write(fd int, p, more []byte) (int, error) { return unix.Writev(fd, [][]byte{p, more}) }
