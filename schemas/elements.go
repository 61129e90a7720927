package schemas

import "iter"

// Elements yields each JSON value of a canonical array, without decoding it.
// The values share memory with the array.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func(value []byte) bool) {
		for at := 1; at < len(array)-1; {
			end := endOfValue(array, at)
			if !yield(array[at:end]) {
				return
			}
			at = end + 1
		}
	}
}
