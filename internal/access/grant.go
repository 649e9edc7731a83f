// Package access decides who may call a server and what they may do: TLS
// certificates and bearer tokens, read from files that may change while it runs.
package access

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

// Rights is a set of things that a caller may do to a queue.
type Rights uint8

// The rights. Admin includes the others.
const (
	Read     Rights = 1 << iota // Get, List and Stats
	Schedule                    // Schedule, Reschedule and Stop
	Consume                     // Watch, Ack, Nack, Snooze, Extend and Release
	manage                      // Purge, Pause, Configure and restoring

	Admin = Read | Schedule | Consume | manage
)

var rightsByName = map[string]Rights{"read": Read, "schedule": Schedule, "consume": Consume, "admin": Admin}

// String names a single right.
func (r Rights) String() string {
	for name, rights := range rightsByName {
		if rights == r {
			return name
		}
	}
	return fmt.Sprintf("Rights(%d)", uint8(r))
}

// A rule gives rights on one queue, or on all whose names begin alike. Or else it only names the token.
type rule struct {
	rights   Rights
	queue    string
	isPrefix bool
	name     string
}

// A Grant is what the holder of a token may do. It never changes: a token whose
// lines are edited gets a new Grant, and the old one ends.
type Grant struct {
	rules      []rule
	everywhere Rights
	name       string
	life       context.Context
	end        context.CancelCauseFunc
}

// Everything is the Grant of every caller where there are no tokens. It never ends.
var Everything = &Grant{everywhere: Admin, life: context.Background()}

func newGrant(rules []rule) *Grant {
	g := &Grant{rules: rules}
	g.life, g.end = context.WithCancelCause(context.Background())
	for _, r := range rules {
		g.name = cmp.Or(g.name, r.name)
		if r.isPrefix && r.queue == "" {
			g.everywhere |= r.rights
		}
	}
	return g
}

// Allows reports whether g has all of the rights on a queue.
func (g *Grant) Allows(rights Rights, queue string) bool {
	missing := rights &^ g.everywhere
	for i := 0; missing != 0 && i < len(g.rules); i++ {
		if r := &g.rules[i]; queue == r.queue || r.isPrefix && strings.HasPrefix(queue, r.queue) {
			missing &^= r.rights
		}
	}
	return missing == 0
}

// AllowsEverywhere reports whether g has all of the rights on every queue.
func (g *Grant) AllowsEverywhere(rights Rights) bool { return rights&^g.everywhere == 0 }

// Name is what the tokens file calls the token, or empty.
func (g *Grant) Name() string { return g.name }

// Life ends with the Grant. Its cause is ErrUnknownToken or ErrRightsChanged.
func (g *Grant) Life() context.Context { return g.life }
