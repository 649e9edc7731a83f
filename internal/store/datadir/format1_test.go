package datadir

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

// sampleOfFormat1 has the records of sampleStore, in two tables and a write-ahead
// log, as a timerd of format 1 left them when it was killed.
func sampleOfFormat1(t *testing.T) contents { return readAll(t, vfs.Default, "testdata/format1") }

func hasFormat1(t *testing.T, files vfs.FS) bool {
	names, err := files.List("d")
	check(t, err)
	return slices.ContainsFunc(names, format1Name.MatchString)
}

func formatOf(t *testing.T, files vfs.FS) uint32 {
	m, err := readMarker(files, "d/"+markerName)
	check(t, err)
	return m.format
}

func TestFormat1IsConvertedAndOtherFilesAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	check(t, errors.Join(os.CopyFS(dir, os.DirFS("testdata/format1")), os.WriteFile(dir+"/timerd.log", nil, 0o600)))
	l := mustOpen(t, dir, nil)
	journaltest.Expect(t, l, 3, 12)
	journaltest.Append(t, l, 13, 13, 10)
	check(t, l.Close())
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(readAll(t, vfs.Default, dir))), func(name string) bool { return name == reserveName })
	if want := []string{segmentName(3), segmentName(13), "LOCK", markerName, "timerd.log"}; !slices.Equal(names, want) {
		t.Errorf("the directory holds %q, want %q", names, want)
	}
	journaltest.Expect(t, mustOpen(t, dir, nil), 3, 13)
}

func TestPowerCutAtAnyPointOfAMigrationLosesNothing(t *testing.T) {
	sample := sampleOfFormat1(t)
	cutEverywhere(t, sample.inMemory(t), func(files vfs.FS) {
		journaltest.Expect(t, mustOpen(t, "d", files), 3, 12)
	}, func(remains *vfs.MemFS) func() {
		return func() {
			// An older timerd can still open it, or refuses it.
			if formatOf(t, remains) == 1 && !maps.EqualFunc(sample, readAll(t, remains, "d"), slices.Equal) {
				t.Error("the files changed while the marker still said format 1")
			}
			journaltest.Expect(t, mustOpen(t, "d", remains), 3, 12)
			if hasFormat1(t, remains) {
				t.Error("the second try left Pebble's files")
			}
		}
	})
}

func TestFormat1OpensOnADiskWithNoRoomToConvertIt(t *testing.T) {
	for name, cramp := range map[string]func(*vfs.MemFS) vfs.FS{
		"known beforehand": func(files *vfs.MemFS) vfs.FS {
			files.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 20, AvailBytes: 4096})
			return files
		},
		"found by trying": func(files *vfs.MemFS) vfs.FS {
			return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpFileWrite {
					return syscall.ENOSPC
				}
				return nil
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := sampleOfFormat1(t).inMemory(t)
			restart := func(first, last uint64) *Log {
				files = files.CrashClone(vfs.CrashCloneCfg{})
				l := mustOpen(t, "d", cramp(files))
				journaltest.Expect(t, l, first, last)
				return l
			}
			journaltest.Append(t, restart(3, 12), 13, 14, 10)
			check(t, restart(3, 14).Truncate(t.Context(), 12))
			l := restart(12, 14)
			if !hasFormat1(t, files) || formatOf(t, files) != 2 {
				t.Fatalf("Pebble's files have gone, or the format is %d", formatOf(t, files))
			}
			if check(t, l.Truncate(t.Context(), 13)); hasFormat1(t, files) {
				t.Error("Pebble's files outlived their records")
			}
			restart(13, 14)
		})
	}
}

func TestDamageToATablesFooterIsRefusedOrHarmless(t *testing.T) {
	const footerSize = 53
	store := sampleOfFormat1(t)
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
