package httpclient

import (
	"bytes"
	"encoding/base64"
	"iter"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"

	"kafkapush/proxy/config"
)

const (
	lineBreak = "\r\n"
	colon     = ": "
)

// Header is header lines as they go on the wire, each after a line break, so
// that a value can be appended to Text in pieces. Names are canonical.
type Header struct {
	Text  []byte
	lines int
}

// NewLine starts a line whose name, colon and value the caller then appends to Text.
func (h *Header) NewLine() {
	h.Text = append(h.Text, lineBreak...)
	h.lines++
}

// Begin starts a line whose value the caller then appends to Text.
func (h *Header) Begin(name string) {
	h.NewLine()
	h.Text = append(append(h.Text, name...), colon...)
}

func (h *Header) Add(name, value string) {
	h.Begin(name)
	h.Text = append(h.Text, value...)
}

func (h *Header) AddBytes(name string, value []byte) {
	h.Begin(name)
	h.Text = append(h.Text, value...)
}

func (h *Header) AddInt(name string, value int64) {
	h.Begin(name)
	h.Text = strconv.AppendInt(h.Text, value, 10)
}

func (h *Header) Reset() { h.Text, h.lines = h.Text[:0], 0 }

// Size returns the number of lines, and the bytes in their names and values.
func (h *Header) Size() (lines, size int) {
	return h.lines, len(h.Text) - h.lines*len(lineBreak+colon)
}

// Map returns a copy of the lines.
func (h *Header) Map() http.Header {
	header := http.Header{}
	for name, value := range h.all() {
		header[string(name)] = append(header[string(name)], string(value))
	}
	return header
}

func (h *Header) all() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for line := range bytes.SplitSeq(h.Text, []byte(lineBreak)) {
			if name, value, found := bytes.Cut(line, []byte(colon)); found && !yield(name, value) {
				return
			}
		}
	}
}

func (h *Header) addAll(other *Header) {
	h.Text = append(h.Text, other.Text...)
	h.lines += other.lines
}

// valid reports whether no name or value has started a line of its own.
func (h *Header) valid() bool {
	return bytes.Count(h.Text, []byte{'\r'}) == h.lines && bytes.Count(h.Text, []byte{'\n'}) == h.lines
}

// fixedHeaders is the lines of every request, which change only when a secret does.
type fixedHeaders struct {
	endpoint config.Endpoint
	host     string
	latest   atomic.Pointer[fixedLines]
}

type fixedLines struct {
	from  [4]string
	extra http.Header // the user's own
	Header
}

// merge makes dst the fixed lines, and those of own that they do not replace.
func (f *fixedHeaders) merge(dst, own *Header) {
	fixed := f.current()
	dst.Reset()
	dst.addAll(&fixed.Header)
	if len(fixed.extra) == 0 || !own.valid() { // what is not valid has to stay so
		dst.addAll(own)
		return
	}
	for name, value := range own.all() {
		if fixed.extra[string(name)] == nil {
			dst.AddBytes(string(name), value)
		}
	}
}

func (f *fixedHeaders) current() *fixedLines {
	e, last := &f.endpoint, f.latest.Load()
	from := [4]string{e.Headers.Reveal(), e.Token.Reveal(), e.Username.Reveal(), e.Password.Reveal()}
	if last != nil && from == last.from {
		return last
	}
	extra, err := config.ParseHeaders(from[0])
	if err != nil && last != nil {
		extra = last.extra // a file that is half written changes nothing
	}
	header := http.Header{"Host": {f.host}, "User-Agent": {"kafkapush"}}
	maps.Copy(header, extra)
	if token := from[1]; token != "" {
		header.Set("Authorization", "Bearer "+token)
	} else if e.Username.IsSet() {
		header.Set("Authorization", basic(from[2], from[3]))
	} else if e.Auth != "" {
		header.Del("Authorization")
	}

	next := &fixedLines{from: from, extra: extra}
	next.Add("Host", header.Get("Host")) // first, as RFC 9112 asks
	header.Del("Host")
	for name, values := range header {
		next.Add(name, values[0])
	}
	f.latest.Store(next)
	return next
}

func basic(username, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))
}
