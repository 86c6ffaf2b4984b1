//go:build race

package socket

import "syscall"

// Only these tell the race detector which bytes a call touches, and that a reply follows its request.

func read(fd int, p, _ []byte) (int, error)  { return syscall.Read(fd, p) }
func write(fd int, p, _ []byte) (int, error) { return syscall.Write(fd, p) }
