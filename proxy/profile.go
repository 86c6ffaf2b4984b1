//go:build profile

package proxy

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"
)

// A build with this tag writes a CPU profile to $PROFILE_DIR every second, so
// that one which the benchmark kills has left its profiles behind.
func init() {
	go func() {
		for n := 0; ; n++ {
			var profile bytes.Buffer
			if err := pprof.StartCPUProfile(&profile); err != nil {
				panic(err)
			}
			time.Sleep(time.Second)
			pprof.StopCPUProfile()
			name := filepath.Join(os.Getenv("PROFILE_DIR"), fmt.Sprintf("%d-%d.pprof", os.Getpid(), n))
			if err := os.WriteFile(name, profile.Bytes(), 0o644); err != nil {
				panic(err)
			}
		}
	}()
}
