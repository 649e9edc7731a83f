package postgres

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	neturl "net/url"
	"strings"
	"testing"

	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
)

func TestTheSecretNeverReachesTheDatabasesLog(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	node := newNode(t, server.Database(t)+"&log_statement=all")
	log := server.Log()
	if !strings.Contains(log, "INSERT INTO timerd_cluster") {
		t.Fatal("the statement that stores the secret was not logged")
	}
	// Long parameters can be cut short.
	if strings.Contains(log, hex.EncodeToString(node.store.Secret()[:8])) {
		t.Error("the secret is in the log")
	}
}

func TestClustersShareADatabaseBySchema(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).Database(t)
	check(t, pgtest.Query(url, `CREATE SCHEMA red; CREATE SCHEMA "Blue, ""dark"" timerd_"; CREATE SCHEMA green`))
	queries := []string{
		"", "&search_path=RED", "&options=-csearch_path%3Dgreen",
		"&search_path=" + neturl.PathEscape(`absent, "Blue, ""dark"" timerd_"`),
	}
	secrets := map[string]bool{}
	for i, query := range queries {
		node := newNode(t, url+query)
		check(t, filled(t, node, 0, uint64(i+2)).Truncate(t.Context(), 2))
		secrets[string(node.store.Secret())] = true
		check(t, node.Leave(t.Context()))
	}
	for i, query := range queries {
		journaltest.Expect(t, acquire(t, newNode(t, url+query), 0), 2, uint64(i+2))
	}
	if len(secrets) != len(queries) {
		t.Errorf("%d clusters have %d secrets", len(queries), len(secrets))
	}
	if !bytes.Equal(mustOpen(t, url+"&search_path=absent,red").Secret(), mustOpen(t, url+queries[1]).Secret()) {
		t.Error("two paths to one schema lead to different clusters")
	}
}

// newRole returns url for a new role, which has no rights of its own.
func newRole(t *testing.T, url string) string {
	u, err := neturl.Parse(url)
	check(t, err)
	name := "Role " + rand.Text()
	check(t, pgtest.Query(url, fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'password'`, quote(name))))
	u.User = neturl.UserPassword(name, "password")
	return u.String()
}

// followAdvice runs what each refusal says to, until url opens. It returns the first words of each.
func followAdvice(t *testing.T, admin, url string) (followed []string) {
	t.Helper()
	for range 4 {
		store, err := Open(t.Context(), url, Options{})
		if err == nil {
			store.Close()
			return followed
		}
		_, advice, found := strings.Cut(err.Error(), "have an administrator run: ")
		if !found {
			t.Fatalf("no advice in: %v", err)
		}
		check(t, pgtest.Query(admin, advice))
		followed = append(followed, strings.Split(advice, ` "`)[0])
	}
	t.Fatalf("still refused after %q", followed)
	return nil
}

func TestARoleIsToldTheGrantThatItLacks(t *testing.T) {
	t.Parallel()
	admin := pgtest.Shared(t).Database(t)
	check(t, pgtest.Query(admin, `DO $$ BEGIN EXECUTE format('REVOKE ALL ON DATABASE %I FROM PUBLIC', current_database()); END $$; REVOKE ALL ON SCHEMA public FROM PUBLIC`))
	first, second := newRole(t, admin), newRole(t, admin)
	for partition, c := range []struct{ url, want string }{
		{first, "GRANT CONNECT ON DATABASE; GRANT USAGE, CREATE ON SCHEMA"},
		{second, "GRANT CONNECT ON DATABASE; GRANT USAGE ON SCHEMA"}, // and on the tables and the function, in the same message
		{second + "&search_path=own", "CREATE SCHEMA"},
	} {
		if got := strings.Join(followAdvice(t, admin, c.url), "; "); got != c.want {
			t.Errorf("the advice was %q, want %q", got, c.want)
		}
		check(t, filled(t, newNode(t, c.url), partition, 2).Truncate(t.Context(), 2))
		check(t, pgtest.Query(admin, `REVOKE ALL ON FUNCTION public.timerd_append FROM PUBLIC`))
	}
}
