package testenv_test

import (
	"net"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"kafkapush/testenv"
)

// A child holds a copy of each of our sockets between its fork and its exec.
func TestAFreePortCanBeBoundWhileProgramsStart(t *testing.T) {
	var starters sync.WaitGroup
	defer starters.Wait()
	done := make(chan struct{})
	defer close(done)
	for range 4 {
		starters.Go(func() {
			for exec.Command("true").Run() == nil {
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	for range 1000 {
		listener, err := net.Listen("tcp", testenv.FreeAddr())
		require.NoError(t, err)
		listener.Close()
	}
}
