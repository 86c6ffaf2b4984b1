package codec

import (
	"bytes"
	"cmp"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// planWalk checks one record. Its answer counts only if the validator has steps left afterwards.
type planWalk struct {
	*validator
	*tree
	open int    // subschemas
	copy string // of the tree's source, made when the library first needs it

	number, other big.Int // kept for their memory
}

func (w *planWalk) giveUp() bool {
	w.steps = -1
	return false
}

func (w *planWalk) fits(p *plan, n int32) bool {
	w.steps--
	switch {
	case p == nil:
		return true
	case w.steps < 0, w.open > 8*maxDepth: // a $ref may lead to itself
		return w.giveUp()
	case p.Bool != nil:
		return *p.Bool
	}
	w.open++
	fits := w.fitsKind(p, n) && w.fitsBranches(p, n) && (p.rest == nil || w.askLibrary(p.rest, n))
	w.open--
	return fits
}

func (w *planWalk) askLibrary(s *jsonschema.Schema, n int32) bool {
	if w.copy == "" {
		w.copy = string(w.src)
	}
	w.steps -= int(w.next(n)-n) + len(w.raw(n))/256
	instance, err := w.instance(n, w.copy)
	if err != nil {
		return w.giveUp()
	}
	return s.Validate(instance) == nil
}

func (w *planWalk) fitsBranches(p *plan, n int32) bool {
	for _, branch := range p.allOf {
		if !w.fits(branch, n) {
			return false
		}
	}
	if p.when != nil {
		branch := p.otherwise
		if w.fits(p.when, n) {
			branch = p.then
		}
		if !w.fits(branch, n) {
			return false
		}
	}
	matches := 0
	for _, branch := range p.oneOf {
		if w.fits(branch, n) {
			matches++
		}
	}
	return (p.oneOf == nil || matches == 1) && (p.not == nil || !w.fits(p.not, n)) &&
		(p.anyOf == nil || slices.ContainsFunc(p.anyOf, func(branch *plan) bool { return w.fits(branch, n) }))
}

func (w *planWalk) fitsKind(p *plan, n int32) bool {
	kind := w.kind(n)
	if p.kinds != nil && !slices.Contains(p.kinds, kind) && (kind != '0' || !slices.Contains(p.kinds, 'i') || !w.isInteger(n)) {
		return false
	}
	switch {
	case kind == '"':
		return w.fitsString(p, n)
	case p.texts != nil:
		return kind == 'n' && p.nullListed
	case kind == '0':
		return w.fitsNumber(p, n)
	case kind == '{':
		return p.members == nil || w.fitsMembers(p, n)
	case kind == '[':
		count := 0
		for item := n + 1; item < w.next(n); item, count = w.next(item), count+1 {
			if !w.fits(p.items, item) {
				return false
			}
		}
		return within(count, p.MinItems, p.MaxItems)
	}
	return true
}

func within(n int, least, most *int) bool {
	return (least == nil || n >= *least) && (most == nil || n <= *most)
}

func (w *planWalk) fitsMembers(p *plan, n int32) bool {
	needed := p.needed
	for name := n + 1; name < w.next(n); name = w.next(name + 1) {
		text := w.text(name)
		w.steps -= len(text) / 256
		m := p.members[string(text)]
		if !w.fits(cmp.Or(m.plan, p.others), name+1) {
			return false
		}
		if m.required { // the tree has no name twice
			needed--
		}
	}
	return needed == 0
}

func (w *planWalk) fitsString(p *plan, n int32) bool {
	hasLength, hasFormat := p.MinLength != nil || p.MaxLength != nil, p.Format != nil && p.Format.Name != ""
	if !hasLength && !hasFormat && p.texts == nil && p.Pattern == nil {
		return true
	}
	text := w.text(n)
	w.steps -= len(text) / 256
	return (p.texts == nil || p.texts[string(text)]) && (!hasLength || within(utf8.RuneCount(text), p.MinLength, p.MaxLength)) &&
		(p.Pattern == nil || p.Pattern.MatchString(string(text))) && (!hasFormat || p.Format.Validate(string(text)) == nil)
}

func (w *planWalk) isInteger(n int32) bool {
	w.steps -= len(w.raw(n)) / 256
	if !bytes.ContainsAny(w.raw(n), ".eE") {
		return true
	}
	d, err := parseDecimal(w.raw(n))
	if err != nil {
		return w.giveUp()
	}
	return d.scale <= 0 || d.rescale(0)
}

// fitsNumber needs exact fractions only for multipleOf, and where rounding makes a number and a bound equal.
func (w *planWalk) fitsNumber(p *plan, n int32) bool {
	if p.bounds == nil && p.MultipleOf == nil {
		return true
	}
	w.steps -= len(w.raw(n)) / 16
	near, _ := strconv.ParseFloat(string(w.raw(n)), 64) // an infinity compares as it should
	for _, b := range p.bounds {
		order := cmp.Compare(near, b.near)
		if order == 0 && string(w.raw(n)) != b.text && w.crossMultiply(n, b.exact) {
			order = w.number.Cmp(&w.other)
		}
		if order < b.least || order > b.most {
			return false
		}
	}
	return p.MultipleOf == nil || w.crossMultiply(n, p.MultipleOf) && w.number.Rem(&w.number, &w.other).Sign() == 0
}

// crossMultiply sets number and other to whole numbers in the same ratio as a node and a fraction.
func (w *planWalk) crossMultiply(n int32, fraction *big.Rat) bool {
	d, err := parseDecimal(w.raw(n))
	if err != nil {
		return w.giveUp()
	}
	w.number.Mul(d.unscaled(), fraction.Denom())
	w.other.Set(fraction.Num())
	scaled := &w.other
	if d.scale < 0 {
		scaled = &w.number
	}
	for left := max(d.scale, -d.scale); left > 0; left, w.steps = left-9, w.steps-1 {
		scaled.Mul(scaled, big.NewInt(powersOfTen[min(left, 9)]))
	}
	return true
}
