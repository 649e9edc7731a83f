package record

import "iter"

// AppendHeaders encodes a timer's headers, as Options.Headers keeps them: a field for each key and each value.
func AppendHeaders(b []byte, headers map[string]string) []byte {
	for key, value := range headers {
		b = appendField(appendField(b, key), value)
	}
	return b
}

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
