package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/timerd/timerd/internal/spelling"
)

// parsePairs reads the values of a flag that takes NAME=VALUE. No error quotes a value, which may be a secret.
func parsePairs(flag string, given []string) (spelling.Headers, error) {
	if len(given) == 0 {
		return nil, nil
	}
	headers := spelling.Headers{}
	for _, pair := range given {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" || strings.Contains(name, ": ") { // "Authorization: Basic YQ==" has an = too
			return nil, fmt.Errorf("%s takes NAME=VALUE", flag)
		}
		if _, twice := headers[name]; twice {
			return nil, fmt.Errorf("%s %.40q is given twice", flag, name)
		}
		headers[name] = value
	}
	return headers, nil
}

// pairs writes headers as NAME=VALUE, in order of name.
func pairs(headers map[string]string) (written []string) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		written = append(written, plain(name)+"="+plain(headers[name]))
	}
	return written
}

// headerVariables returns a firing's headers for a command's environment. TIMER_HEADERS has them all, as JSON.
// Each also has a variable of its own, such as TIMER_HEADER_X_TENANT for x-tenant, unless the
// environment cannot hold its value or another header would have the same variable.
func headerVariables(headers map[string]string) []string {
	all, _ := json.Marshal(spelling.Headers(headers)) // the server takes only text
	variables := []string{"TIMER_HEADERS=" + string(all)}
	values := map[string][]string{}
	for name, value := range headers {
		name = strings.Map(func(c rune) rune {
			if 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' {
				return c
			}
			return '_'
		}, strings.ToUpper(name))
		values[name] = append(values[name], value)
	}
	for name, value := range values {
		if len(value) == 1 && !strings.Contains(value[0], "\x00") {
			variables = append(variables, "TIMER_HEADER_"+name+"="+value[0])
		}
	}
	return variables
}
