package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// gzipOverhead is more than gzip can add to data that does not compress.
func gzipOverhead(size int) int { return size/64 + 1<<10 }

var unzippers = sync.Pool{New: func() any { return new(gzip.Reader) }}

// readBody fills in body, unzipped, within PRODUCE_MAX_BYTES and PRODUCE_BUFFER_BYTES.
func (r *request) readBody(w http.ResponseWriter, in *http.Request) error {
	limit := r.settings.MaxBytes
	var err error
	switch encoding := strings.ToLower(strings.Join(in.Header["Content-Encoding"], ",")); encoding {
	case "", "identity":
		if in.ContentLength > int64(limit) {
			return r.tooLarge()
		}
		err = r.fill(in.Body, int(in.ContentLength))
	case "gzip", "x-gzip":
		unzipper := unzippers.Get().(*gzip.Reader)
		defer unzippers.Put(unzipper)
		if err = unzipper.Reset(http.MaxBytesReader(w, in.Body, int64(limit+gzipOverhead(limit)))); err == nil {
			err = r.fill(unzipper, -1)
		}
		if err != nil {
			err = fmt.Errorf("as gzip: %w", err)
		}
	default:
		return refuse(http.StatusUnsupportedMediaType, "Content-Encoding must be gzip or left out, not %.40q", encoding)
	}

	if err == nil {
		return nil
	} else if failure, isRefusal := errors.AsType[*refusal](err); isRefusal {
		return failure
	} else if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return r.tooLarge()
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return refuse(http.StatusRequestTimeout, "the body did not arrive within %s", readTimeout)
	}
	return fmt.Errorf("cannot read the body: %w", err)
}

// fill reads to the end. Size is the number of bytes to expect, or -1. Room is reserved
// as they arrive, so that an upload that stalls does not keep others out.
func (r *request) fill(from io.Reader, size int) error {
	growth := 4
	if size < 0 {
		size, growth = r.settings.MaxBytes, 2 // the last step may go mostly unused
	} else if err := r.fits(r.pending.Load(), int64(size)); err != nil {
		return err // before the caller has sent it in vain
	}
	for room := 0; ; {
		if len(r.body) == room {
			// One byte more than is wanted lets a read find the end, or the excess.
			step := nextRoom(room, size+1, growth) - room
			if err := r.reserve(step); err != nil {
				return err
			}
			r.body, room = slices.Grow(r.body, step), room+step
		}
		n, err := from.Read(r.body[len(r.body):room])
		r.body = r.body[:len(r.body)+n]
		switch {
		case len(r.body) > size:
			return r.tooLarge()
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// nextRoom returns what follows room on the way to most. The steps are
// counted back from there, so that the last does not copy nearly all of it.
func nextRoom(room, most, growth int) int {
	const least = 4 << 10
	for most/growth > max(room, least) {
		most /= growth
	}
	return most
}

func (r *request) tooLarge() error {
	return refuse(http.StatusRequestEntityTooLarge, "the body is larger than PRODUCE_MAX_BYTES (%d bytes)", r.settings.MaxBytes)
}
