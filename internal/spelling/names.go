package spelling

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// An Enum is one of the API's enumerations.
type Enum interface {
	~int32
	protoreflect.Enum
}

// names holds the short name of each value, by its enumeration: in_flight for STATE_IN_FLIGHT.
var names = map[protoreflect.EnumDescriptor][]string{
	pb.State(0).Descriptor():    shortNames(pb.State_name, ""),
	pb.Priority(0).Descriptor(): shortNames(pb.Priority_name, ""),
	pb.Outcome(0).Descriptor():  shortNames(pb.Outcome_name, ""),
	pb.Ending(0).Descriptor():   shortNames(pb.Ending_name, ""),
	pb.IfExists(0).Descriptor(): shortNames(pb.IfExists_name, "fail"),
}

func shortNames(long map[int32]string, unspecified string) []string {
	prefix := strings.TrimSuffix(long[0], "UNSPECIFIED")
	short := []string{unspecified}
	for value := int32(1); long[value] != ""; value++ {
		short = append(short, strings.ToLower(strings.TrimPrefix(long[value], prefix)))
	}
	return short
}

// Name spells a value. An unspecified one has no name, except that of if_exists, which is "fail".
func Name[E Enum](value E) string {
	if all := names[value.Descriptor()]; value >= 0 && int(value) < len(all) {
		return all[value]
	}
	return fmt.Sprint(int32(value))
}

// Names lists the names of an enumeration's values.
func Names[E Enum]() []string {
	all := names[E(0).Descriptor()]
	if all[0] == "" {
		return all[1:]
	}
	return all
}

// ParseState reads the name of a state, which was given as field. No name is the zero state.
func ParseState(field, name string) (pb.State, error) { return parseEnum[pb.State](field, name) }

// ParseIfExists reads what to do if an id is taken. No name means "fail".
func ParseIfExists(name string) (pb.IfExists, error) {
	return parseEnum[pb.IfExists]("if_exists", name)
}

func parseEnum[E Enum](field, name string) (E, error) {
	if name == "" {
		return 0, nil
	}
	wanted := plainName(name)
	for value, known := range names[E(0).Descriptor()] {
		if wanted == known {
			return E(value), nil
		}
	}
	return 0, fmt.Errorf("%s is %.40q; it must be one of %s", field, name, strings.Join(Names[E](), ", "))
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
