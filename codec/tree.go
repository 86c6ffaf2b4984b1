package codec

import (
	"encoding/json/jsontext"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// tree is a JSON value laid out flat, so that it can be walked in a schema's
// order, and more than once, without being parsed again. Node 0 is the root. An
// array's elements follow it, as do an object's names and values in turn.
type tree struct {
	src   []byte
	nodes []node
	depth int // of the deepest object or array
}

type node struct {
	start, end uint32 // in src
	next       int32  // the first node that is not inside this one
}

var trees = sync.Pool{New: func() any { return new(tree) }}

// parseTree refuses repeated names, since a schema has room for only one.
// Release the tree after use.
func parseTree(src []byte) (*tree, error) {
	t := trees.Get().(*tree)
	t.src, t.nodes, t.depth = src, t.nodes[:0], 0
	r := readJSON(src)
	defer r.release()
	err := t.read(&r.Decoder)
	if err == nil && !r.AtEnd() {
		err = errNotJSON
	}
	if err != nil {
		t.release()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return nil, &fieldError{path: pathOf(syntax.JSONPointer), problem: errNotJSON.Error() + ": " + syntax.Err.Error()}
		}
		if errors.Is(err, io.EOF) {
			return nil, errNotJSON
		}
		return nil, err
	}
	return t, nil
}

func (t *tree) release() {
	if cap(t.nodes) <= 1<<16 {
		t.src = nil
		trees.Put(t)
	}
}

func (t *tree) read(d *jsontext.Decoder) error {
	self := len(t.nodes)
	if kind := d.PeekKind(); kind != '{' && kind != '[' {
		value, err := d.ReadValue()
		end := uint32(d.InputOffset())
		t.nodes = append(t.nodes, node{start: end - uint32(len(value)), end: end, next: int32(self + 1)})
		return err
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	t.depth = max(t.depth, d.StackDepth())
	if t.depth > maxDepth {
		return errTooDeep
	}
	t.nodes = append(t.nodes, node{start: uint32(d.InputOffset() - 1)})
	for kind := d.PeekKind(); kind != '}' && kind != ']'; kind = d.PeekKind() {
		if err := t.read(d); err != nil {
			return err
		}
	}
	_, err := d.ReadToken()
	t.nodes[self].end, t.nodes[self].next = uint32(d.InputOffset()), int32(len(t.nodes))
	return err
}

// raw returns the node as it was written.
func (t *tree) raw(n int32) []byte { return t.src[t.nodes[n].start:t.nodes[n].end] }

func (t *tree) next(n int32) int32 { return t.nodes[n].next }

// kind is one of n, t, f, ", 0, { and [.
func (t *tree) kind(n int32) byte {
	if c := t.src[t.nodes[n].start]; c != '-' && c-'0' > 9 {
		return c
	}
	return '0'
}

// text returns a string's contents, or any other node as it was written.
func (t *tree) text(n int32) []byte {
	raw := t.raw(n)
	if raw[0] != '"' {
		return raw
	}
	if text, ok := plainContents(raw); ok {
		return text
	}
	text, _ := jsontext.AppendUnquote(nil, raw) // the decoder has checked it
	return text
}

var jsonKindNames = map[byte]string{
	'n': "null", 't': "true", 'f': "false", '0': "a number", '"': "a string", '[': "an array", '{': "an object",
}

func mismatch(want string, kind byte) error {
	return errors.New("expected " + want + ", not " + jsonKindNames[kind])
}

// fieldError is a problem at some place inside a value.
type fieldError struct {
	path    []string // innermost first
	problem string
}

func pathOf(pointer jsontext.Pointer) (path []string) {
	for ; pointer != ""; pointer = pointer.Parent() {
		path = append(path, pointer.LastToken())
	}
	return path
}

// inField adds a name or an index to the front of err's path.
func inField(step string, err error) error {
	inner, ok := errors.AsType[*fieldError](err)
	if !ok {
		inner = &fieldError{problem: err.Error()}
	}
	inner.path = append(inner.path, step)
	return inner
}

func (e *fieldError) Error() string {
	if len(e.path) == 0 {
		return e.problem
	}
	var path strings.Builder
	for _, name := range slices.Backward(e.path) {
		path.WriteString("." + name)
	}
	return "field " + strconv.Quote(excerpt(path.String()[1:])) + ": " + e.problem
}

// excerpt keeps a message short whatever it quotes.
func excerpt(text string) string {
	const most = 300
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
