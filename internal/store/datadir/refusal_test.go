package datadir

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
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

func (c contents) inMemory(t *testing.T) *vfs.MemFS {
	files := smallSegments(vfs.NewCrashableMem())
	check(t, files.MkdirAll("d", 0o700))
	for name, b := range c {
		f, err := files.Create("d/"+name, vfs.WriteCategoryUnspecified)
		check(t, err)
		_, err = f.Write(bytes.Clone(b))
		check(t, errors.Join(err, f.Sync(), f.Close()))
	}
	check(t, errors.Join(syncDir(files, "d"), syncDir(files, "")))
	return files
}

const sampleSize = 1000

// sampleStore has records 3 to 12, in three segments, as kill -9 leaves them.
func sampleStore(t *testing.T) contents {
	files := smallSegments(vfs.NewMem())
	l := mustOpen(t, "d", files)
	journaltest.Expect(t, l, 1, 0)
	journaltest.Append(t, l, 1, 10, sampleSize)
	check(t, l.Truncate(t.Context(), 3))
	journaltest.Append(t, l, 11, 12, sampleSize)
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
			if seq != next || !bytes.Equal(record, journaltest.Record(seq, sampleSize)) {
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
	t.Run("format 1", func(t *testing.T) { damageEachFile(t, sampleOfFormat1(t)) })
	t.Run("format 2", func(t *testing.T) { damageEachFile(t, sampleStore(t)) })
}

func damageEachFile(t *testing.T, sound contents) {
	rng := newRand(t)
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
			at := rng.IntN(len(bytes.TrimRight(b, "\x00"))) // not in the zeros after a segment's frames
			try("cut short", func(c contents) { c[name] = b[:at] })
			try("with a flipped bit", func(c contents) { c[name] = bytes.Clone(b); c[name][at] ^= 1 << rng.IntN(8) })
		}
		if refusals == 0 && (name == markerName || strings.HasSuffix(name, ".sst") || strings.HasSuffix(name, segmentSuffix) || bytes.Contains(b, journaltest.Record(12, sampleSize))) {
			t.Errorf("no damage to %s was noticed", name)
		}
	}
}

// afterPowerCut is the sample with a marker that knows only of records up to 10.
func afterPowerCut(t *testing.T) (store contents, lastSegment []byte) {
	store = sampleStore(t)
	store[markerName] = (&marker{format: formatVersion, first: 3, last: 10}).encode()
	return store, store[segmentName(11)]
}

func TestDamageBeforeALaterRecordIsNoTornTail(t *testing.T) {
	store, segment := afterPowerCut(t)
	segment[headerSize+5] ^= 1
	if err := tryStore(t, "record 11 of 12", store, nil); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestWhatFollowsATornTailNeverComesBack(t *testing.T) {
	store, segment := afterPowerCut(t)
	clear(segment[:headerSize])
	files := store.inMemory(t)
	l := mustOpen(t, "d", files)
	journaltest.Expect(t, l, 3, 10)
	journaltest.Append(t, l, 11, 11, sampleSize) // it ends where the old record 12 begins
	journaltest.Expect(t, mustOpen(t, "d", files.CrashClone(vfs.CrashCloneCfg{})), 3, 11)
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
	f.Add((&marker{format: formatVersion, first: 3, last: 12}).encode())
	f.Add([]byte(markerMagic))
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, err := decodeMarker(b); err == nil && !bytes.Equal(m.encode(), b) {
			t.Errorf("%x was accepted, and encodes as %x", b, m.encode())
		}
	})
}

func FuzzReadFrames(f *testing.F) {
	frame := func(b []byte, seq uint64, record []byte) []byte {
		return append(appendHeader(b, seq, record), record...)
	}
	f.Add(frame(frame(frame(nil, 7, []byte("one")), 8, nil), 9, []byte("three")))
	f.Add(make([]byte, 64))
	f.Fuzz(func(t *testing.T, file []byte) {
		r := frameReader{in: bufio.NewReader(bytes.NewReader(file)), size: int64(len(file)), seq: 7}
		var again []byte
		record, err := r.next(nil)
		for ; err == nil; record, err = r.next(nil) {
			again = frame(again, r.seq-1, record)
		}
		if !errors.Is(err, errNoFrame) && !errors.Is(err, ErrDamaged) || !bytes.Equal(again, file[:r.end]) {
			t.Errorf("read %x as %x, and ended with %v", file, again, err)
		}
	})
}
