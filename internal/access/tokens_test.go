package access

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	alice = "alice-0123456789abcdef"
	bob   = "bob-0123456789abcdef=="
)

// A tokensFile is a Guard whose polls the test makes.
type tokensFile struct {
	*Guard
	t    *testing.T
	path string
	log  bytes.Buffer
}

func openTokens(t *testing.T, text string) *tokensFile {
	f := &tokensFile{t: t, path: filepath.Join(t.TempDir(), "tokens")}
	f.write(text)
	var err error
	if f.Guard, err = Open(Config{Tokens: f.path}, slog.New(slog.NewTextHandler(&f.log, nil))); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *tokensFile) write(text string) {
	if err := os.WriteFile(f.path, []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *tokensFile) edit(text string) {
	f.write(text)
	f.poll()
	f.poll()
}

func (f *tokensFile) grant(token string) *Grant {
	f.t.Helper()
	grant, err := f.Authenticate("Bearer " + token)
	if err != nil {
		f.t.Fatal(err)
	}
	return grant
}

func TestATokenHasTheRightsOfAllItsLines(t *testing.T) {
	f := openTokens(t, alice+" schedule orders.*\n"+alice+" read *\n"+alice+` consume "dead letters"`+"\n"+bob+" admin b*")
	for _, c := range []struct {
		token  string
		rights Rights
		queue  string
		want   bool
	}{
		{alice, Schedule, "orders.eu", true},
		{alice, Schedule | Read, "orders.", true},
		{alice, Schedule, "orders", false},
		{alice, Schedule, "Orders.eu", false},
		{alice, Consume, "orders.eu", false},
		{alice, Read, "anything", true},
		{alice, Consume, "dead letters", true},
		{alice, Consume, "dead letters 2", false},
		{bob, Admin, "b", true},
		{bob, Consume, "bills", true},
		{bob, Read, "a", false},
	} {
		if got := f.grant(c.token).Allows(c.rights, c.queue); got != c.want {
			t.Errorf("%s, %v on %q: %v", c.token, c.rights, c.queue, got)
		}
	}
}

func TestTheOtherThreeRightsDoNotAddUpToAdmin(t *testing.T) {
	if openTokens(t, alice+" read,schedule,consume *").grant(alice).Allows(Admin, "q") {
		t.Error("they do")
	}
}

func TestOnlyAWholeBearerTokenAuthenticates(t *testing.T) {
	f := openTokens(t, alice+" read *")
	for header, want := range map[string]error{
		"Bearer " + alice: nil, "bearer  " + alice + " ": nil,
		"": ErrNoToken, alice: ErrNoToken, "Basic " + alice: ErrNoToken,
		"Bearer": ErrUnknownToken, "Bearer " + alice[1:]: ErrUnknownToken, "Bearer " + alice + "0": ErrUnknownToken,
	} {
		if _, err := f.Authenticate(header); !errors.Is(err, want) {
			t.Errorf("%q: %v, want %v", header, err, want)
		}
	}
}

func TestAFileAsPeopleSaveItReadsAsACleanOne(t *testing.T) {
	clean := alice + " read,consume orders.*\n" + bob + " admin *\n"
	want, err := parseTokens([]byte(clean))
	if err != nil || len(want) != 2 {
		t.Fatal(want, err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"BOM":      "\uFEFF" + clean,
		"UTF-16":   utf16,
		"CRLF":     strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":       strings.ReplaceAll(clean, "\n", "\r"),
		"tabs":     strings.ReplaceAll(clean, " ", "\t \u00a0"),
		"comments": "# who\n\n  " + strings.ReplaceAll(clean, "\n", "  # why \"not\"\n\n"),
		"commas":   strings.ReplaceAll(clean, "read,consume", "Read, CONSUME"),
		"quotes":   strings.ReplaceAll(clean, "orders.*", `"orders.*"`),
	} {
		if got, err := parseTokens([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestABadLineIsNamedAndNeverQuoted(t *testing.T) {
	for line, want := range map[string]string{
		alice:                                    "want a token, its rights",
		alice + " read":                          "want a token, its rights",
		alice + " read # all":                    "want a token, its rights",
		alice + " read a* b*":                    "want a token, its rights",
		alice + " read a*,b*":                    "want a token, its rights",
		"a-name-that-is-long " + alice + " read": "right number 1",
		alice + " read,write *":                  "right number 2",
		"alice read *":                           "has 5 characters",
		`"` + alice + `" read *`:                 "only letters",
		alice + " read *.eu":                     "only at the end",
		alice + " read 'orders'":                 "double quotes",
	} {
		_, err := parseTokens([]byte("# first\n" + line))
		if err == nil || !strings.Contains(err.Error(), "line 2: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "alice") {
			t.Errorf("%q: %v, want %q", line, err, want)
		}
	}
}

func TestAReloadEndsOnlyTheGrantsThatChanged(t *testing.T) {
	const carol = "carol-0123456789abcdef"
	f := openTokens(t, alice+" read *\n"+bob+" read *\n"+carol+" read *")
	before := map[string]*Grant{alice: f.grant(alice), bob: f.grant(bob), carol: f.grant(carol)}
	f.edit(bob + " read b*\n" + alice + " read * # moved")
	for token, want := range map[string]error{alice: nil, bob: ErrRightsChanged, carol: ErrUnknownToken} {
		if got := context.Cause(before[token].Life()); !errors.Is(got, want) {
			t.Errorf("%s ended with %v, want %v", token, got, want)
		}
	}
	if f.grant(bob).Allows(Read, "a") {
		t.Error("the old rights remain")
	}
	f.edit("")
	if _, err := f.Authenticate("Bearer " + alice); err == nil {
		t.Error("the last token outlived its line")
	}
}

func TestABrokenOrHalfWrittenFileChangesNothing(t *testing.T) {
	good := alice + " read *"
	f := openTokens(t, good)
	grant := f.grant(alice)
	f.write("") // an editor has truncated it
	f.poll()
	f.edit(good)
	f.edit(good + "\n" + bob + " oops *")
	f.poll()
	if err := os.Remove(f.path); err != nil {
		t.Fatal(err)
	}
	f.poll()
	f.poll()
	if f.grant(alice) != grant || grant.Life().Err() != nil {
		t.Error("the grant did not last")
	}
	if log := f.log.String(); strings.Count(log, "line 2") != 1 || strings.Count(log, "cannot read") != 1 || strings.Contains(log, bob) {
		t.Errorf("want each cause once, and no token:\n%s", log)
	}
}

func TestOpenRefusesWhatCannotWork(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	if err := os.WriteFile(empty, []byte("# none\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for cfg, want := range map[Config]string{
		{Cert: empty}:             "both --tls-cert and --tls-key",
		{ClientCA: empty}:         "need --tls-cert",
		{Cert: empty, Key: empty}: "PEM",
		{Tokens: empty}:           "no tokens",
		{Tokens: alice}:           "--tokens: cannot read",
	} {
		if _, err := Open(cfg, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), alice) {
			t.Errorf("%+v: %v, want %q", cfg, err, want)
		}
	}
}

func FuzzParseTokens(f *testing.F) {
	f.Add([]byte(alice + " read, consume \"a b*\" # c\r\n"))
	f.Fuzz(func(t *testing.T, file []byte) {
		tokens, _ := parseTokens(file)
		for _, rules := range tokens {
			for _, r := range rules {
				if r.rights == 0 || r.queue == "" && (!r.isPrefix || !bytes.Contains(file, []byte("*"))) {
					t.Errorf("%q gave %+v", file, r)
				}
			}
		}
	})
}

func TestALineCanNameAToken(t *testing.T) {
	const token = "0123456789abcdef"
	rules, err := parseTokens([]byte(token + ` name "the shop" # a comment` + "\n" + token + " read a"))
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range rules {
		if g := newGrant(r); g.Name() != "the shop" || !g.Allows(Read, "a") || g.Allows(Read, "the shop") || g.Allows(Read, "") {
			t.Errorf("the grant is %+v", g)
		}
	}
	for lines, want := range map[string]string{
		"TOKEN name a": "line 1: no other line",
		"TOKEN read *\nTOKEN name a\nTOKEN name b":            "line 3: the token has a name already, on line 2",
		"TOKEN read *\nTOKEN name TOKEN":                      "line 2: the name is itself a token",
		"TOKEN read *\nTOKEN name " + strings.Repeat("x", 65): "line 2: the name must be",
	} {
		if _, err := parseTokens([]byte(strings.ReplaceAll(lines, "TOKEN", token))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", lines, err)
		}
	}
}
