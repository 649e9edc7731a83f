package lockmeter

import (
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLocksThatAreNotSpreadOutCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stripes [4]Mutex[[0]byte]
		var outer Mutex[[1]byte]
		var inner RWMutex[[2]byte]
		r := NewRecording(100)
		r.Start()
		for i := range stripes {
			stripes[i].Lock()
			time.Sleep(8 * time.Second)
			outer.Lock()
			time.Sleep(time.Second)
			inner.Lock()
			time.Sleep(time.Second)
			inner.Unlock()
			outer.Unlock()
			stripes[i].Unlock()
		}
		got, err := r.Stop()
		if err != nil || math.Abs(got.Any-0.2)+math.Abs(got.BySite[1]-0.2)+math.Abs(got.BySite[2]-0.1)+got.BySite[0] > 1e-9 {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}
