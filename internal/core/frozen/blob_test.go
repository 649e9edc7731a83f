package frozen

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/timerd/timerd/internal/core/record"
)

const blobNumber = 7

// sampleBlob has timers of two queues and three lanes, some of which share a hash.
func sampleBlob(timers int) (blob []byte, added map[string]Timer) {
	b, random := Builder{RunBytes: 3000}, rand.New(rand.NewPCG(1, 1))
	added = map[string]Timer{}
	for i := range timers {
		t := Timer{
			ID: fmt.Sprint(i), Payload: bytes.Repeat([]byte{byte(i)}, random.IntN(100)+5000*(i%500/499)), Sends: uint8(i % 3),
			Status: record.Status{Generation: uint64(i + 1), Deadline: random.Int64N(50), Details: []byte{}},
		}
		queue := fmt.Sprint("q", i%2)
		b.Add(queue, Lane(i%3), KeyOf(uint64(random.Uint32N(400))<<20|uint64(i)<<60), t.Status.Deadline, t.Status.Generation, &t)
		added[queue+" "+t.ID] = t
	}
	return b.Build(blobNumber), added
}

// readBlob calls visit with each timer that a blob has.
func readBlob(number uint64, blob []byte, visit func(l *Listing, block int, it Item, t Timer)) error {
	offset, size, err := DirectoryRange(number, blob)
	if err != nil {
		return err
	}
	if offset+size != len(blob) {
		return ErrDamaged
	}
	listings, err := ReadDirectory(number, offset, blob[offset:])
	for _, l := range listings {
		for i := range l.Blocks() {
			offset, size := l.BlockRange(i)
			block, err := l.OpenBlock(number, i, blob[offset:][:size])
			if err != nil {
				return err
			}
			for it := range block.Items {
				var t Timer
				if err := it.Decode(&t); err != nil {
					return err
				}
				visit(&l, i, it, t)
			}
		}
	}
	return err
}

func TestABlobHasWhatWasAddedWhereItIsLookedFor(t *testing.T) {
	blob, want := sampleBlob(3000)
	type line struct {
		queue string
		lane  Lane
	}
	last := map[line]*Listing{}
	err := readBlob(blobNumber, blob, func(l *Listing, block int, it Item, got Timer) {
		name := l.Queue + " " + got.ID
		if !reflect.DeepEqual(got, want[name]) || l.BlockOf(it.Hash) != block || got.Status.Deadline < l.First || got.Status.Deadline > l.Last ||
			got.Status.Deadline == l.First && got.Status.Generation < l.FirstRank {
			t.Fatalf("%s is %+v, in block %d of %+v", name, got, block, l.Run)
		}
		for place, listed := range l.Keys {
			if place == it.Place && (listed.Key.Hash() != it.Hash || listed.Size != it.Size) {
				t.Fatalf("%s is listed as %+v", name, listed)
			}
		}
		if before := last[line{l.Queue, l.Lane}]; before != nil && before != l && before.Last > l.First {
			t.Fatalf("a run that starts at %d follows one that ends at %d", l.First, before.Last)
		}
		last[line{l.Queue, l.Lane}] = l
		delete(want, name)
	})
	if err != nil || len(want) > 0 {
		t.Fatalf("%d timers are missing: %v", len(want), err)
	}
}

func TestEveryByteOfABlobIsChecked(t *testing.T) {
	blob, _ := sampleBlob(60)
	ignore := func(*Listing, int, Item, Timer) {}
	for i := range blob {
		blob[i] ^= 0x10
		if err := readBlob(blobNumber, blob, ignore); !errors.Is(err, ErrDamaged) {
			t.Fatalf("with byte %d of %d changed, reading gave %v", i, len(blob), err)
		}
		blob[i] ^= 0x10
	}
	if readBlob(blobNumber, blob, ignore) != nil || readBlob(blobNumber+1, blob, ignore) == nil {
		t.Error("a blob must read as itself, and as no other")
	}
}

func TestAFewTimersAreNotWorthARun(t *testing.T) {
	b := Builder{RunBytes: 16 << 10}
	b.Add("q", 0, 1, 0, 1, &Timer{ID: "a", Status: record.Status{Generation: 1}})
	if blob := b.Build(1); blob != nil || b.Size() != 0 {
		t.Errorf("got a blob of %d bytes, and %d are left", len(blob), b.Size())
	}
}

// FuzzBlob gives its bytes the right checksums, so as to reach the decoders behind them.
func FuzzBlob(f *testing.F) {
	blob, _ := sampleBlob(30)
	offset, _, _ := DirectoryRange(blobNumber, blob)
	f.Add(blob[HeaderSize:offset], blob[offset+4:])
	f.Fuzz(func(t *testing.T, blocks, directory []byte) {
		offset := HeaderSize + len(blocks)
		blob := append(make([]byte, HeaderSize), blocks...)
		blob = append(binary.LittleEndian.AppendUint32(blob, checksum(blobNumber, uint32(offset), directory)), directory...)
		putHeader(blob, blobNumber, offset)
		listings, _ := ReadDirectory(blobNumber, offset, blob[offset:])
		for _, l := range listings {
			for i := range l.Blocks() {
				offset, size := l.BlockRange(i)
				binary.LittleEndian.PutUint32(blob[offset:], checksum(blobNumber, uint32(offset), blob[offset+4:offset+size]))
			}
		}
		err := readBlob(blobNumber, blob, func(l *Listing, _ int, it Item, got Timer) {
			if it.Place >= l.Timers || got.ID == "" || l.BlockOf(it.Hash) >= l.Blocks() {
				t.Fatalf("%+v is at place %d of %d", got, it.Place, l.Timers)
			}
		})
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}
