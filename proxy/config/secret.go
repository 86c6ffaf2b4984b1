package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

const (
	rereadAfter = time.Second
	maxFileSize = 16 << 20
	byteOrder   = "\ufeff"
)

// Secret is a credential. It never prints, and one that came from a _FILE
// variable follows the file as it rotates. The zero Secret is unset.
type Secret struct {
	// A function, so that not even reflection in fmt can reach the value.
	reveal func() string
	name   string
}

// NewSecret returns a Secret with a fixed value. An empty value is unset.
func NewSecret(value string) Secret {
	if value == "" {
		return Secret{}
	}
	return Secret{reveal: func() string { return value }}
}

// IsSet reports whether there is a value.
func (s Secret) IsSet() bool { return s.reveal != nil }

// Name is the variable that the value came from.
func (s Secret) Name() string { return s.name }

// Reveal returns the current value, or "" if unset. It is cheap enough to call for
// every request and safe for concurrent use; a file is reread at most once a second.
func (s Secret) Reveal() string {
	if s.reveal == nil {
		return ""
	}
	return s.reveal()
}

func (s Secret) String() string { return "[secret]" }

// follow returns a function that gives the file's latest contents, passed through tidy.
// While the file is missing or empty, as in the middle of a swap, the last value stands.
func follow(path, first string, tidy func(string) string) func() string {
	var value atomic.Pointer[string]
	var readAt atomic.Int64
	value.Store(&first)
	start := time.Now()
	return func() string {
		now, last := int64(time.Since(start)), readAt.Load()
		if now-last >= int64(rereadAfter) && readAt.CompareAndSwap(last, now) {
			if text, err := readFile(path); err == nil {
				if text = tidy(text); text != "" && text != *value.Load() {
					value.Store(&text)
				}
			}
		}
		return *value.Load()
	}
}

// readFile leaves the path out of its errors: a secret is easily put there by mistake.
func readFile(path string) (string, error) {
	var data []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1))
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("cannot read the file: %w", failure.Err)
	}
	if len(data) > maxFileSize {
		return "", errors.New("the file is larger than 16MiB")
	}
	return string(data), err
}

// trimFile drops what an editor adds to a file: a byte order mark and a final line break.
func trimFile(text string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(text, byteOrder), "\n"), "\r")
}
