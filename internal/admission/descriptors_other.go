//go:build !unix

package admission

import "math"

func maxDescriptors() int { return math.MaxInt32 }
