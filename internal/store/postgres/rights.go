package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// rights is where the cluster's tables are or belong, and what this role may do there.
type rights struct {
	role        string
	schema      string
	schemaFound bool
	mayUse      bool // the schema
	mayCreate   bool // tables in it
	tablesExist bool
	mayAppend   *bool    // nil if the function is yet to be created
	barred      []string // tables that it cannot both read and change
	owner       string   // of the tables, unless this role acts as their owner
}

// The tables are in the first schema of the search_path that has them, or else
// belong in the first that exists. PostgreSQL's own lookup would silently pass
// over a schema that the role may not use, and a second cluster would be created.
const rightsSQL = `
	WITH path AS (
		SELECT place, CASE WHEN entry[1] = '$user' THEN current_user ELSE entry[1] END AS name
		FROM regexp_matches(current_setting('search_path'), '(?:"[^"]*"|[^,"\s])+', 'g') WITH ORDINALITY AS listed (spelling, place),
		     parse_ident(CASE WHEN spelling[1] = '$user' THEN '"$user"' ELSE spelling[1] END) AS entry
		WHERE spelling[1] <> '""'
	), chosen AS (
		SELECT name, n.oid, c.relowner
		FROM path LEFT JOIN pg_namespace n ON nspname = name
		          LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = 'timerd_cluster'
		ORDER BY c.oid IS NULL, n.oid IS NULL, place LIMIT 1
	)
	SELECT current_user, coalesce(name, ''), oid IS NOT NULL,
		coalesce(has_schema_privilege(oid, 'USAGE'), false), coalesce(has_schema_privilege(oid, 'CREATE'), false),
		relowner IS NOT NULL,
		(SELECT bool_and(has_function_privilege(f.oid, 'EXECUTE')) FROM pg_proc f WHERE pronamespace = chosen.oid AND proname = 'timerd_append'),
		ARRAY(SELECT relname::text FROM pg_class c
		      WHERE relnamespace = chosen.oid AND relname = ANY ($1)
		        AND false = ANY (SELECT has_table_privilege(c.oid, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE'])))
		      ORDER BY relname),
		CASE WHEN NOT pg_has_role(relowner, 'USAGE') THEN pg_get_userbyid(relowner) ELSE '' END
	FROM (SELECT) AS always LEFT JOIN chosen ON true`

var tables = []string{"timerd_blobs", "timerd_cluster", "timerd_journal", "timerd_nodes", "timerd_partitions", "timerd_sizes"}

func findRights(ctx context.Context, tx pgx.Tx) (r rights, err error) {
	err = tx.QueryRow(ctx, rightsSQL, tables).Scan(&r.role, &r.schema, &r.schemaFound, &r.mayUse, &r.mayCreate, &r.tablesExist, &r.mayAppend, &r.barred, &r.owner)
	return r, err
}

// check names every statement that must be run before this role can serve.
func (r rights) check() error {
	role, schema := quote(r.role), quote(r.schema)
	var needed []string
	switch {
	case r.schema == "":
		return fmt.Errorf("the role %s has an empty search_path; add search_path=SCHEMA to the URL", role)
	case !r.schemaFound:
		return fmt.Errorf("there is no schema %s; have an administrator run: CREATE SCHEMA %s AUTHORIZATION %s", schema, schema, role)
	case r.mayAppend == nil && (!r.mayUse || !r.mayCreate):
		needed = append(needed, fmt.Sprintf("GRANT USAGE, CREATE ON SCHEMA %s TO %s", schema, role))
	case !r.mayUse:
		needed = append(needed, fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s", schema, role))
	}
	if len(r.barred) > 0 {
		needed = append(needed, fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON %s.%s TO %s", schema, strings.Join(r.barred, ", "+schema+"."), role))
	}
	if r.mayAppend != nil && !*r.mayAppend {
		needed = append(needed, fmt.Sprintf("GRANT EXECUTE ON FUNCTION %s.timerd_append TO %s", schema, role))
	}
	if len(needed) > 0 {
		return fmt.Errorf("the role %s lacks a right; have an administrator run: %s", role, strings.Join(needed, "; "))
	}
	return nil
}

func (r rights) joinOwner() string {
	return fmt.Sprintf("connect as %s, or have an administrator run: GRANT %[1]s TO %s", quote(r.owner), quote(r.role))
}
