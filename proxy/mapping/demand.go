package mapping

import (
	"maps"
	"slices"

	"github.com/itchyny/gojq"
)

// demand says how much of a JSON value an expression needs. Turning JSON into
// Go values costs far more than running most expressions, so only that much is built.
//
// A nil demand needs nothing, and the zero demand only whether the value is true.
// Demands are shared, and never changed.
type demand struct {
	whole bool // anything in it may be looked at
	kept  bool // it may become part of the result
	// members is not nil if the value's type matters. If it is an object, only these members do.
	members map[string]*demand
}

var (
	truth    = &demand{}
	verbatim = &demand{kept: true}
	typeOnly = &demand{members: map[string]*demand{}}
	whole    = &demand{whole: true}
)

// opaque reports whether nothing looks into the value, so that its JSON text can stand in for it.
func (d *demand) opaque() bool { return !d.whole && d.members == nil }

// member returns what is needed of one member of an object that is not opaque.
func (d *demand) member(name []byte) *demand {
	if d.whole {
		return whole
	}
	return d.members[string(name)]
}

func ofMember(name string, d *demand) *demand {
	return &demand{members: map[string]*demand{name: d}}
}

func union(demands ...*demand) *demand {
	var all *demand
	for _, d := range demands {
		if d == nil {
			continue
		}
		if all == nil {
			all = d
			continue
		}
		both := &demand{kept: all.kept || d.kept, members: maps.Clone(all.members)}
		if both.members == nil {
			both.members = maps.Clone(d.members)
		} else {
			for name, more := range d.members {
				both.members[name] = union(both.members[name], more)
			}
		}
		both.whole = all.whole || d.whole || both.kept && both.members != nil
		all = both
	}
	return all
}

// ofQuery returns what a query needs of its input, given what is needed of its
// output. It knows the common forms; any other needs the whole input.
func ofQuery(q *gojq.Query, output *demand) *demand {
	output = union(output, truth) // even an output that nothing reads may be an error
	switch {
	case q == nil:
		return nil
	case len(q.FuncDefs) > 0: // these may redefine what ofCall knows
		return whole
	case q.Term != nil:
		return ofTerm(q.Term, output)
	case len(q.Patterns) > 0: // LEFT as $x | RIGHT
		return union(ofQuery(q.Left, whole), ofQuery(q.Right, output))
	}
	switch q.Op {
	case gojq.OpPipe:
		return ofQuery(q.Left, ofQuery(q.Right, output))
	case gojq.OpComma, gojq.OpAlt:
		return union(ofQuery(q.Left, output), ofQuery(q.Right, output))
	case gojq.OpAnd, gojq.OpOr:
		return union(ofQuery(q.Left, truth), ofQuery(q.Right, truth))
	case gojq.OpEq, gojq.OpNe:
		if isScalar(q.Right) {
			return ofQuery(q.Left, typeOnly)
		}
		fallthrough
	case gojq.OpLt, gojq.OpLe, gojq.OpGt, gojq.OpGe, gojq.OpAdd, gojq.OpSub, gojq.OpMul, gojq.OpDiv, gojq.OpMod:
		return union(ofQuery(q.Left, whole), ofQuery(q.Right, whole))
	}
	return whole
}

// isScalar reports whether a query is a literal that no object or array equals.
func isScalar(q *gojq.Query) bool {
	if q.Term == nil || len(q.Term.SuffixList) > 0 {
		return false
	}
	switch q.Term.Type {
	case gojq.TermTypeNull, gojq.TermTypeTrue, gojq.TermTypeFalse, gojq.TermTypeNumber:
		return true
	}
	return q.Term.Type == gojq.TermTypeString && q.Term.Str.Queries == nil
}

func ofTerm(t *gojq.Term, output *demand) *demand {
	var indexes *demand // .a[.b] reads .b of the term's own input
	index := func(i *gojq.Index) {
		switch {
		case i.Name != "":
			output = ofMember(i.Name, output)
		case i.Str != nil && i.Str.Queries == nil:
			output = ofMember(i.Str.Str, output)
		case !i.IsSlice && i.Start != nil && isScalar(i.Start) && i.Start.Term.Str != nil:
			output = ofMember(i.Start.Term.Str.Str, output)
		default:
			output, indexes = whole, union(indexes, ofString(i.Str), ofQuery(i.Start, whole), ofQuery(i.End, whole))
		}
	}
	for _, suffix := range slices.Backward(t.SuffixList) {
		if suffix.Index != nil {
			index(suffix.Index)
		} else if suffix.Iter {
			output = whole
		}
	}
	if t.Type == gojq.TermTypeIndex {
		index(t.Index)
	}
	return union(indexes, ofBareTerm(t, output))
}

// ofBareTerm is ofTerm with the term's indexes and suffixes already in output.
func ofBareTerm(t *gojq.Term, output *demand) *demand {
	element := whole // of an array or object that the term makes
	if output.opaque() {
		element = verbatim
	}
	switch t.Type {
	case gojq.TermTypeNull, gojq.TermTypeTrue, gojq.TermTypeFalse, gojq.TermTypeNumber:
		return nil
	case gojq.TermTypeIdentity, gojq.TermTypeIndex:
		return output
	case gojq.TermTypeQuery:
		return ofQuery(t.Query, output)
	case gojq.TermTypeTry:
		return ofQuery(t.Try.Body, output)
	case gojq.TermTypeUnary:
		return ofTerm(t.Unary.Term, whole)
	case gojq.TermTypeString:
		return ofString(t.Str)
	case gojq.TermTypeArray:
		return ofQuery(t.Array.Query, element)
	case gojq.TermTypeObject:
		return ofObject(t.Object, element)
	case gojq.TermTypeFunc:
		return ofCall(t.Func, output)
	case gojq.TermTypeIf:
		all := union(ofQuery(t.If.Cond, truth), ofQuery(t.If.Then, output), ofQuery(t.If.Else, output))
		for _, branch := range t.If.Elif {
			all = union(all, ofQuery(branch.Cond, truth), ofQuery(branch.Then, output))
		}
		if t.If.Else == nil {
			return union(all, output)
		}
		return all
	}
	return whole
}

func ofString(s *gojq.String) (all *demand) {
	if s != nil {
		for _, part := range s.Queries {
			all = union(all, ofQuery(part, whole))
		}
	}
	return all
}

func ofObject(object *gojq.Object, element *demand) (all *demand) {
	for _, member := range object.KeyVals {
		switch {
		case member.Val != nil:
			all = union(all, ofString(member.KeyString), ofQuery(member.KeyQuery, whole), ofQuery(member.Val, element))
		case member.Key == "":
			all = union(all, whole)
		case member.Key[0] != '$': // {id} is {id: .id}
			all = union(all, ofMember(member.Key, element))
		}
	}
	return all
}

func ofCall(f *gojq.Func, output *demand) *demand {
	is := func(name string, arity int) bool { return f.Name == name && len(f.Args) == arity }
	switch {
	case f.Name[0] == '$', is("empty", 0), is("now", 0):
		return nil
	case is("not", 0):
		return truth
	case is("type", 0):
		return typeOnly
	case is("select", 1):
		return union(output, ofQuery(f.Args[0], truth))
	case is("first", 1):
		return ofQuery(f.Args[0], output)
	case is("error", 1):
		return ofQuery(f.Args[0], whole)
	case is("any", 2), is("all", 2):
		return ofQuery(f.Args[0], ofQuery(f.Args[1], truth))
	case is("IN", 2):
		return union(ofQuery(f.Args[0], whole), ofQuery(f.Args[1], whole))
	}
	return whole
}
