package record

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzField(f *testing.F) {
	for _, size := range []int64{-1, 0, 1, 63, 64, 70, 71, math.MaxInt64, math.MinInt64} {
		f.Add(append(binary.AppendVarint(nil, size), make([]byte, 70)...))
	}
	f.Add([]byte{})
	f.Add([]byte{2})
	f.Add([]byte{0x80})
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"))
	f.Fuzz(func(t *testing.T, data []byte) {
		src := append([]byte("before"), data...)
		size, n := binary.Varint(data)
		var want []byte
		wantNext := Damaged
		if n > 0 && size <= int64(len(data)-n) {
			wantNext = len("before") + n + int(max(size, 0))
			if size >= 0 {
				want = data[n:][:size]
			}
		}

		field, next := Field(src, len("before"))

		require.Equal(t, want, field)
		require.Equal(t, wantNext, next)
		field, next = Field(src, Damaged)
		require.Nil(t, field)
		require.Equal(t, Damaged, next)
	})
}
