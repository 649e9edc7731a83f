package spelling

import (
	"fmt"
	"maps"
)

// Columns finds the field that a column of a table, or a member of a JSON object, stands for.
// Case does not matter, nor whether words are joined by a space, a hyphen or an underscore.
type Columns struct{ byName map[string]*Field }

// NewColumns takes the column for each field that does not go by its own name.
// A field whose column is empty is not read at all.
func NewColumns(columnOf map[string]string) (Columns, error) {
	byName := maps.Clone(fields)
	for name := range columnOf {
		if fields[plainName(name)] == nil {
			return Columns{}, fmt.Errorf("timers have no field %.40q; the fields are %s", name, namesOf(fields))
		}
		delete(byName, plainName(name))
	}
	taken := map[string]bool{}
	for name, column := range columnOf {
		if column = plainName(column); column == "" {
			continue
		}
		if taken[column] {
			return Columns{}, fmt.Errorf("column %.40q is given for two fields", column)
		}
		byName[column], taken[column] = fields[plainName(name)], true
	}
	return Columns{byName}, nil
}

// Field returns nil for a column that is unknown.
func (c Columns) Field(column string) *Field {
	if f := c.byName[column]; f != nil {
		return f
	}
	return c.byName[plainName(column)]
}
