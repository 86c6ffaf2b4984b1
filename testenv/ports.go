package testenv

import (
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
)

var portsTried atomic.Uint32

// FreePort returns a loopback port that nothing listens on. It lies below the
// ephemeral range, so no outgoing connection takes it while its server is down.
func FreePort() int {
	for {
		port := 12000 + int((runID+portsTried.Add(1))%20000)
		// Holding the UDP port of that number keeps other test binaries off it.
		claim, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		suite.Cleanup(func() { claim.Close() })
		if bindable(port) {
			return port
		}
	}
}

// FreeAddr is FreePort as host:port.
func FreeAddr() string { return loopback(FreePort()) }

// bindable reports whether a server could take a port. It binds without listening:
// a child forked meanwhile holds the socket until its exec, and a listener would block the port that long.
func bindable(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		panic(err)
	}
	defer syscall.Close(socket)
	syscall.CloseOnExec(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
