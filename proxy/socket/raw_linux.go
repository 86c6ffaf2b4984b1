//go:build !race

package socket

import (
	"syscall"
	"unsafe"
)

func read(fd int, p, _ []byte) (int, error) {
	return rawCall(syscall.SYS_READ, fd, unsafe.Pointer(&p[0]), len(p))
}

func write(fd int, p, more []byte) (int, error) {
	if len(more) == 0 {
		return rawCall(syscall.SYS_WRITE, fd, unsafe.Pointer(&p[0]), len(p))
	}
	parts := [2]syscall.Iovec{{Base: &p[0]}, {Base: &more[0]}}
	parts[0].SetLen(len(p))
	parts[1].SetLen(len(more))
	return rawCall(syscall.SYS_WRITEV, fd, unsafe.Pointer(&parts), len(parts))
}

func rawCall(trap uintptr, fd int, first unsafe.Pointer, count int) (int, error) {
	n, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(first), uintptr(count))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
