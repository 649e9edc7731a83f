//go:build !invariants

package zombie

func (*Heap) check() {}
