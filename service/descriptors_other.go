//go:build !unix

package service

import "math"

func maxDescriptors() int { return math.MaxInt32 }
