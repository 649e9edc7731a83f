package pebble

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

type contents map[string][]byte

func readAll(t *testing.T, files vfs.FS, dir string) contents {
	t.Helper()
	names, err := files.List(dir)
	check(t, err)
	all := contents{}
	for _, name := range names {
		f, err := files.Open(files.PathJoin(dir, name))
		check(t, err)
		all[name], err = io.ReadAll(f)
		check(t, errors.Join(err, f.Close()))
	}
	return all
}

func (c contents) inMemory(t *testing.T) vfs.FS {
	files := vfs.NewMem()
	check(t, files.MkdirAll("d", 0o700))
	for name, b := range c {
		f, err := files.Create("d/"+name, vfs.WriteCategoryUnspecified)
		check(t, err)
		_, err = f.Write(bytes.Clone(b))
		check(t, errors.Join(err, f.Close()))
	}
	return files
}

// sampleStore has records 3 to 12, in two tables and a write-ahead log, as kill -9 leaves them.
func sampleStore(t *testing.T) contents {
	files := vfs.NewMem()
	var l *Log
	for first := uint64(1); first < 12; first += 4 {
		if l != nil {
			check(t, l.Close())
		}
		l = mustOpen(t, "d", files)
		journaltest.Expect(t, l, 1, first-1)
		journaltest.Append(t, l, first, first+3, 200)
	}
	check(t, l.Truncate(t.Context(), 3))
	l.db.TestOnlyWaitForCleaning()
	return readAll(t, files, "d")
}

// tryStore returns nil if the store replays whole. Otherwise it must be left as it was.
func tryStore(t *testing.T, what string, store contents, refusal error) error {
	t.Helper()
	files := store.inMemory(t)
	l, err := Open("d", Options{FS: files})
	if err == nil {
		next := uint64(3)
		err = l.Replay(t.Context(), func(seq uint64, record []byte) error {
			if seq != next || !bytes.Equal(record, journaltest.Record(seq, 200)) {
				t.Errorf("%s: record %d is wrong", what, seq)
			}
			next++
			return refusal
		})
		if err == nil && next != 13 {
			t.Errorf("%s: the replay ended quietly at record %d", what, next-1)
		}
		check(t, l.Close())
	}
	if err != nil && !maps.EqualFunc(store, readAll(t, files, "d"), bytes.Equal) {
		t.Errorf("%s: the store was changed, and refused: %v", what, err)
	}
	return err
}

func TestDamageIsRefusedOrHarmless(t *testing.T) {
	rng, sound := newRand(t), sampleStore(t)
	check(t, tryStore(t, "no damage", sound, nil))
	for name, b := range sound {
		refusals := 0
		try := func(what string, change func(contents)) {
			store := maps.Clone(sound)
			change(store)
			err := tryStore(t, name+" "+what, store, nil)
			if err == nil {
				return
			}
			refusals++
			if !errors.Is(err, ErrDamaged) && (what != "missing" || name != markerName || !errors.Is(err, ErrForeign)) {
				t.Errorf("%s %s: refused with %v", name, what, err)
			}
		}
		try("missing", func(c contents) { delete(c, name) })
		for range min(len(b), *damageFlag) {
			at := rng.IntN(len(bytes.TrimRight(b, "\x00"))) // not in a log's padding
			try("cut short", func(c contents) { c[name] = b[:at] })
			try("with a flipped bit", func(c contents) { c[name] = bytes.Clone(b); c[name][at] ^= 1 << rng.IntN(8) })
		}
		if refusals == 0 && (name == markerName || strings.HasSuffix(name, ".sst") || bytes.Contains(b, journaltest.Record(12, 200))) {
			t.Errorf("no damage to %s was noticed", name)
		}
	}
}

func TestDamageToATablesFooterIsRefusedOrHarmless(t *testing.T) {
	const footerSize = 53
	store := sampleStore(t)
	names := slices.Sorted(maps.Keys(store))
	table := store[names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".sst") })]]
	// All of the version and magic number, and one bit in each other byte.
	for bit := range 8 * footerSize {
		if bit/8 < footerSize-12 && bit%8 != bit/8%8 {
			continue
		}
		b := &table[len(table)-footerSize+bit/8]
		*b ^= 1 << (bit % 8)
		if err := tryStore(t, fmt.Sprint("footer bit ", bit), store, nil); err != nil && !errors.Is(err, ErrDamaged) {
			t.Error(err)
		}
		*b ^= 1 << (bit % 8)
	}
}

func TestFailedVisitLeavesTheStoreAsItWas(t *testing.T) {
	refusal := errors.New("unknown kind of record")
	if err := tryStore(t, "failed visit", sampleStore(t), refusal); !errors.Is(err, refusal) {
		t.Fatalf("got %v", err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	store := sampleStore(t)
	b := binary.BigEndian.AppendUint32([]byte(markerMagic), formatVersion+1)
	store[markerName] = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	if err := tryStore(t, "newer format", store, nil); !errors.Is(err, ErrNewer) {
		t.Fatalf("got %v", err)
	}
}

func TestForeignDirectoryIsRefused(t *testing.T) {
	if err := tryStore(t, "foreign", contents{"notes.txt": []byte("mine")}, nil); !errors.Is(err, ErrForeign) {
		t.Fatalf("got %v", err)
	}
}

func TestDirectoryInUseIsRefusedByAnyPath(t *testing.T) {
	dir := t.TempDir()
	holder := mustOpen(t, dir, nil)
	before := readAll(t, vfs.Default, dir)
	paths := []string{dir, dir + "/."}
	if link := filepath.Join(t.TempDir(), "link"); os.Symlink(dir, link) == nil {
		paths = append(paths, link)
	}
	for _, path := range paths {
		if _, err := Open(path, Options{}); !errors.Is(err, ErrInUse) {
			t.Errorf("opening %s: %v", path, err)
		}
	}
	if !maps.EqualFunc(before, readAll(t, vfs.Default, dir), bytes.Equal) {
		t.Error("the directory was changed")
	}
	check(t, holder.Close())
	mustOpen(t, dir, nil)
}

func FuzzDecodeMarker(f *testing.F) {
	f.Add((&marker{first: 3, last: 12}).encode())
	f.Add([]byte(markerMagic))
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, err := decodeMarker(b); err == nil && !bytes.Equal(m.encode(), b) {
			t.Errorf("%x was accepted, and encodes as %x", b, m.encode())
		}
	})
}
