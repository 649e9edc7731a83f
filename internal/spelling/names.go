package spelling

import (
	"fmt"
	"strings"

	"github.com/timerd/timerd/client"
)

// The values that are written by name.
var (
	Priorities = []client.Priority{client.Immediate, client.High, client.Normal, client.Low, client.Idle}
	States     = []client.State{client.Pending, client.Ready, client.InFlight, client.Dead}
)

// Names lists the names of values.
func Names[E fmt.Stringer](values []E) []string {
	names := make([]string, len(values))
	for i, v := range values {
		names[i] = v.String()
	}
	return names
}

// ParseState reads the name of a state, which was given as field. No name is the zero state.
func ParseState(field, name string) (client.State, error) { return parseEnum(field, name, States) }

func parseEnum[E fmt.Stringer](field, name string, values []E) (none E, err error) {
	if name == "" {
		return none, nil
	}
	wanted := plainName(name)
	for _, v := range values {
		if wanted == v.String() {
			return v, nil
		}
	}
	return none, fmt.Errorf("%s is %.40q; it must be one of %s", field, name, strings.Join(Names(values), ", "))
}

// plainName turns "Max Attempts" and "in-flight" into max_attempts and in_flight.
func plainName(name string) string {
	return strings.Map(func(c rune) rune {
		if c == ' ' || c == '-' || c == '\u00a0' {
			return '_'
		}
		return c
	}, strings.ToLower(strings.TrimSpace(name)))
}
