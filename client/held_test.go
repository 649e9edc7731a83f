package client

import (
	"math/rand/v2"
	"testing"
)

func TestAHeldSetAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var set heldSet
	model := map[firingKey]*delivery{}
	for step := range 20_000 {
		// Several ids share each generation, as they do across partitions.
		key := firingKey{string(rune('a' + random.IntN(4))), random.Uint64N(300)}
		if set.find(key) != model[key] {
			t.Fatalf("step %d: found the wrong delivery of %v", step, key)
		}
		if d := (&delivery{receipt: receipt{firingKey: key}}); random.IntN(2) == 0 {
			set.remove(key)
			delete(model, key)
		} else if earlier := set.add(d); earlier != model[key] {
			t.Fatalf("step %d: adding %v met the wrong delivery", step, key)
		} else if earlier == nil {
			model[key] = d
		}
	}
	if set.len != len(model) {
		t.Errorf("it holds %d, want %d", set.len, len(model))
	}
	for d := range set.all() {
		if model[d.firingKey] != d {
			t.Errorf("%v is not held, or came twice", d.firingKey)
		}
		delete(model, d.firingKey)
	}
	if len(model) > 0 {
		t.Errorf("%d never came", len(model))
	}
}
