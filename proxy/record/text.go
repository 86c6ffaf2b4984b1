package record

import (
	"strings"
	"time"
)

// A record's key and headers have these names in HTTP, both in the raw format and in /produce/{topic}.
const (
	RawPrefix     = "X-Kafka-"
	RawKey        = RawPrefix + "Key"
	EncodedSuffix = "-Enc" // ends the name of the header that says how another is encoded
	EncodedBase64 = "b64"  // that header's one value
)

// ParseTime reads a time that a record can have, so none before 1970. It takes RFC 3339, also in
// lower case, with a space for the T, and with a zone as `date +%FT%T%z` prints it.
func ParseTime(text []byte) (at time.Time, ok bool) {
	err := at.UnmarshalText(text) // allocates nothing for the usual form
	if err != nil {
		tidy := strings.Replace(strings.ToUpper(strings.TrimSpace(string(text))), " ", "T", 1)
		if at, err = time.Parse(time.RFC3339, tidy); err != nil {
			at, err = time.Parse("2006-01-02T15:04:05Z0700", tidy)
		}
	}
	return at, err == nil && at.Unix() >= 0
}
