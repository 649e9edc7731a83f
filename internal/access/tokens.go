package access

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The reasons for which a caller is turned away.
var (
	ErrNoToken       = errors.New(`this server needs a token: send "authorization: Bearer TOKEN"`)
	ErrUnknownToken  = errors.New("the token is not in this server's tokens file")
	ErrRightsChanged = errors.New("the token's rights have changed; open the stream again")
)

// minToken keeps a token from being guessed, as nothing limits the rate of tries.
const minToken = 16

// maxName is short, as every timer in the history carries one.
const maxName = 64

// Tokens are kept and looked up as digests. The time that a lookup takes then
// says nothing of how close a guess was.
type digest [sha256.Size]byte

type tokens map[digest]*Grant

var (
	// Spaces may stand around the commas between rights, and quotes around the queues.
	linePattern  = regexp.MustCompile(`^(\S+) +([^ ,]+(?: *, *[^ ,]+)*) +(?:"([^"]+)"|([^ "#,][^ ",]*))(?: +#.*)?$`)
	tokenPattern = regexp.MustCompile(`^[A-Za-z0-9._~+/-]+=*$`) // RFC 6750
)

// parseTokens reads lines of "TOKEN RIGHTS QUEUES" and "TOKEN name NAME". Its errors quote
// nothing, as any word of a mistyped line may be a secret.
func parseTokens(file []byte) (map[digest][]rule, error) {
	text, _, err := transform.String(textunicode.BOMOverride(encoding.Nop.NewDecoder()), string(file))
	if err != nil {
		return nil, err
	}
	rules, named := map[digest][]rule{}, map[digest]int{} // the line of each name
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(strings.Map(plainSpace, line))
		if line == "" || line[0] == '#' {
			continue
		}
		token, r, err := parseLine(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		key := sha256.Sum256([]byte(token))
		if r.name != "" {
			if named[key] != 0 {
				return nil, fmt.Errorf("line %d: the token has a name already, on line %d", i+1, named[key])
			}
			named[key] = i + 1
		}
		rules[key] = append(rules[key], r)
	}
	for key, line := range named {
		if len(rules[key]) == 1 {
			return nil, fmt.Errorf("line %d: no other line gives this token any right", line)
		}
		if slices.ContainsFunc(rules[key], func(r rule) bool { return rules[sha256.Sum256([]byte(r.name))] != nil }) {
			return nil, fmt.Errorf("line %d: the name is itself a token, and names are shown to clients", line)
		}
	}
	return rules, nil
}

func plainSpace(r rune) rune {
	if unicode.IsSpace(r) {
		return ' '
	}
	return r
}

func parseLine(line string) (token string, r rule, err error) {
	m := linePattern.FindStringSubmatch(line)
	if m == nil {
		return "", r, errors.New(`want a token, its rights, and one queue or prefix, as in "TOKEN schedule,consume orders.*"`)
	}
	token = m[1]
	if !tokenPattern.MatchString(token) {
		return "", r, errors.New("the token may have only letters, digits and -._~+/, then any =")
	}
	if len(token) < minToken {
		return "", r, fmt.Errorf("the token has %d characters; it needs %d or more (openssl rand -hex 24 makes one)", len(token), minToken)
	}
	if strings.EqualFold(m[2], "name") {
		if r.name = m[3] + m[4]; len(r.name) > maxName || !utf8.ValidString(r.name) || strings.ContainsFunc(r.name, unicode.IsControl) {
			return "", r, fmt.Errorf("the name must be UTF-8 text of up to %d bytes", maxName)
		}
		return token, r, nil
	}
	for i, name := range strings.Split(m[2], ",") {
		rights, known := rightsByName[strings.ToLower(strings.TrimSpace(name))]
		if !known {
			return "", r, fmt.Errorf("right number %d is not read, schedule, consume or admin", i+1)
		}
		r.rights |= rights
	}
	r.queue, r.isPrefix = strings.CutSuffix(m[3]+m[4], "*")
	if strings.Contains(r.queue, "*") {
		return "", r, errors.New("* may stand only at the end of the queue, to make it a prefix")
	}
	if m[3] == "" && strings.ContainsAny(r.queue, "'‘’“”") {
		return "", r, errors.New(`quote the queue with plain double quotes ("), or not at all`)
	}
	return token, r, nil
}

// successor returns the tokens with these rules. Those that are unchanged keep their Grants.
func (old tokens) successor(rules map[digest][]rule) tokens {
	next := make(tokens, len(rules))
	for key, r := range rules {
		if g := old[key]; g != nil && slices.Equal(g.rules, r) {
			next[key] = g
		} else {
			next[key] = newGrant(r)
		}
	}
	return next
}

// endAllBut ends the Grants that next has dropped or replaced.
func (old tokens) endAllBut(next tokens) {
	for key, g := range old {
		switch next[key] {
		case g:
		case nil:
			g.end(ErrUnknownToken)
		default:
			g.end(ErrRightsChanged)
		}
	}
}

// Authenticate returns the Grant for the value of an Authorization header.
func (g *Guard) Authenticate(header string) (*Grant, error) {
	if !g.HasTokens() {
		return Everything, nil
	}
	scheme, token, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, ErrNoToken
	}
	if grant := (*g.tokens.Load())[sha256.Sum256([]byte(strings.TrimSpace(token)))]; grant != nil {
		return grant, nil
	}
	return nil, ErrUnknownToken
}

func (g *Guard) loadTokens(files [][]byte) error {
	rules, err := parseTokens(files[0])
	if err != nil {
		return err
	}
	var old tokens
	if current := g.tokens.Load(); current != nil {
		old = *current // emptying the file is how the last token is revoked
	} else if len(rules) == 0 {
		return errors.New(`it has no tokens; add lines such as "TOKEN admin *"`)
	}
	next := old.successor(rules)
	g.tokens.Store(&next)
	old.endAllBut(next)
	return nil
}
