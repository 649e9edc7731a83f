package record

import "iter"

// AppendPair adds one of a timer's headers, as Options.Headers keeps them: a field for the key and one for the value.
func AppendPair(b []byte, key, value string) []byte { return appendField(appendField(b, key), value) }

// Headers yields the keys and values, which point into encoded.
func Headers(encoded []byte) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for r := (reader{rest: encoded}); len(r.rest) > 0; {
			if !yield(View(r.field()), View(r.field())) {
				return
			}
		}
	}
}
