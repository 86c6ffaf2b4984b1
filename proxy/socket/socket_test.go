package socket

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func pair(t *testing.T) (ours net.Conn, theirs *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	ours, err = new(Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	theirs, err = listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() {
		ours.Close()
		theirs.Close()
	})
	return ours, theirs
}

func TestMoreThanTheBuffersHoldGoesThereAndBack(t *testing.T) {
	ours, theirs := pair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = io.CopyN(theirs, theirs, int64(len(sent)))
		theirs.Close()
	}()
	written := make(chan int)
	go func() {
		n, _ := ours.Write(sent)
		written <- n
	}()

	received, err := io.ReadAll(ours)

	require.NoError(t, err)
	assert.Equal(t, len(sent), <-written)
	assert.True(t, string(sent) == string(received))
}

func TestWriteBothLosesNothingWhereverAWriteEnds(t *testing.T) {
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for _, head := range []int{0, 300, len(sent) - 300, len(sent)} {
		ours, theirs := pair(t)
		go func() {
			assert.NoError(t, WriteBoth(ours, sent[:head], sent[head:]))
			ours.Close()
		}()

		received, err := io.ReadAll(theirs)

		require.NoError(t, err)
		assert.True(t, string(sent) == string(received), "a head of %d bytes", head)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	for want, cause := range map[error]func(ours net.Conn, theirs *net.TCPConn){
		os.ErrDeadlineExceeded: func(ours net.Conn, _ *net.TCPConn) { _ = ours.SetDeadline(time.Now()) },
		net.ErrClosed:          func(ours net.Conn, _ *net.TCPConn) { ours.Close() },
		syscall.ECONNRESET: func(_ net.Conn, theirs *net.TCPConn) {
			_ = theirs.SetLinger(0)
			theirs.Close()
		},
	} {
		ours, theirs := pair(t)
		time.AfterFunc(10*time.Millisecond, func() { cause(ours, theirs) })

		_, err := ours.Read(make([]byte, 1))

		assert.ErrorIs(t, err, want)
		var op *net.OpError
		require.ErrorAs(t, err, &op)
		assert.Equal(t, "read", op.Op)
		_, err = ours.Write([]byte("x"))
		assert.Error(t, err)
	}
}

func TestAWriteThatRunsOutOfTimeSaysHowFarItGot(t *testing.T) {
	ours, theirs := pair(t)
	go func() {
		_, _ = io.CopyN(io.Discard, theirs, 1)
		_ = ours.SetDeadline(time.Now())
	}()

	written, err := ours.Write(make([]byte, 64<<20))

	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	ours.Close()
	rest, _ := io.Copy(io.Discard, theirs)
	assert.EqualValues(t, 1+rest, written)
}
