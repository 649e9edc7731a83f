package calendar

import (
	"archive/zip"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

var suggestedLine = regexp.MustCompile(`(?:write|seconds,) "([^"]*)"`)

func TestRefusalsSayWhatToWrite(t *testing.T) {
	for _, test := range []struct{ expression, zone, phrase string }{
		{"0 12 * * ? *", "", `write "0 12 * * *"; for seconds, "0 12 * * * *"`},
		{"0/15 8-17 ? * MON-FRI *", "", `write "0/15 8-17 * * MON-FRI"`},
		{"0 12 ? * 2-6 *", "", `write "0 12 * * MON-FRI"`},
		{"15 10 ? * 6L 2027-2030", "", `write "15 10 * * FRIL", and bound it`},
		{"cron(0 12 1 * ? *)", "", `write "0 12 1 * *"`},
		{"cron(0 12 * * *)", "", "leave out"},
		{"rate(5 minutes)", "", "every_ms"},
		{"0 15 10 ? * 6#3 *", "", `write "0 15 10 * * FRI#3"`},
		{"0 0 0 1 1 * 2030", "", "no field for the year"},
		{"0 0 12 ? * 2", "", "MON as in Quartz, or TUE as in crontab"},
		{"0 0 12 * * 1-5", "", "SUN-THU as in Quartz, or MON-FRI as in crontab"},
		{"0 12 ? * 6L,2#1", "", "FRIL,MON#1 as in Quartz, or SATL,TUE#1 as in crontab"},
		{"0 0 12 ? * 2/2", "", "MON-SAT/2 as in Quartz, or TUE-SUN/2 as in crontab"},
		{"0 0 * * MON/2", "", "MON-SUN/2 or MON-SAT/2"},
		{"0 0 */2 * MON", "", `For either, write "0 0 1-31/2 * MON"`},
		{"0 0 1 * */2", "", `For either, write "0 0 1 * SUN-SAT/2"`},
		{"0 0 9 1-7 * MON", "", "MON#1"},
		{"5 0 9 1-7 * MON", "", "two timers"},
		{"0 0 1,* * MON", "", "* alone"},
		{"0 9, 17 * * *", "", `write "0 9,17 * * *"`},
		{"0 9 ,17 * * *", "", `write "0 9,17 * * *"`},
		{"0 9 * * MON - FRI", "", `write "0 9 * * MON-FRI"`},
		{"* /5 * * * *", "", `write "*/5 * * * *"`},
		{"0 9,,17 * * *", "", "stray comma"},
		{"0 9, * * *", "", "stray comma"},
		{"*-5 * * * *", "", `in the minute, "*-5"`},
		{"*-\xff * * * *", "", `"*-\xff"`},
		{"? * * * *", "", `in the minute, "?"`},
		{"H * * * *", "", `in the minute, "H"`},
		{"0 24 * * *", "", "0 to 23"},
		{"0 24-6 * * *", "", "0 to 23"},
		{"0 0 25-0 * *", "", "1 to 31"},
		{"0 0 32W * *", "", "15W"},
		{"0 0 * * L", "", "FRIL"},
		{"0 0 * * MON#6", "", "MON#1"},
		{"*/0 * * * *", "", "step"},
		{"*/90 * * * *", "", "every_ms"},
		{" ", "", "empty"},
		{"* * * *", "", "this has 4"},
		{"0 9 * * * /bin/report --all", "", "this has 7"},
		{"@reboot", "", "@daily"},
		{"@every 5m", "", "every_ms"},
		{"0 0 31 4 *", "", "no day that exists"},
		{"0 0 L-30 2 *", "", "no day that exists"},
		{"CRON_TZ=Asia/Tokyo @daily", "", "time_zone"},
		{"\x1b[2J * * * *", "", `\x1b`},
		{"@daily", "Local", "IANA"},
		{"@daily", "local", "IANA"},
		{"@daily", "localtime", "IANA"},
		{"@daily", "posixrules", "IANA"},
		{"@daily", "right/UTC", "IANA"},
		{"@daily", "./localtime", "IANA"},
		{"@daily", "Europe//Berlin", "IANA"},
		{"@daily", "+02:00", "IANA"},
		{"@daily", "../zoneinfo/UTC", "IANA"},
	} {
		err := Check(test.expression, test.zone)
		if err == nil || !strings.Contains(err.Error(), test.phrase) || strings.ContainsAny(err.Error(), "\x1b\n") || len(err.Error()) > 360 {
			t.Errorf("%q in %q gave %v, want a short mention of %q", test.expression, test.zone, err, test.phrase)
			continue
		}
		for _, line := range suggestedLine.FindAllStringSubmatch(err.Error(), -1) {
			if err := Check(line[1], ""); err != nil {
				t.Errorf("the advice for %q is refused too: %v", test.expression, err)
			}
		}
	}
}

func TestLinesThatCronsAgreeOnAreAccepted(t *testing.T) {
	for _, expression := range []string{
		"0 9 * * 1-5", "0 12 * * * *", "0 0 12 * * ?", "0 0 12 ? * MON-FRI", "0 0 12 * * 0,6", "0 0 12 ? * 1-7", "0 0 12 * * */2",
		"0 0 1,15 * MON", "0 0 */2 * *", "0 0 * * */2", "0 0 */1 * MON", "0 0 * * SUN/2", "*/45 * * * *", "5/10 * * * *", "0 0 1 */12 *",
	} {
		if err := Check(expression, ""); err != nil {
			t.Error(err)
		}
	}
}

func TestEveryZoneIsFoundInAnyCase(t *testing.T) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	database, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer database.Close()
	for _, file := range database.File {
		for _, name := range []string{file.Name, strings.ToLower(file.Name), strings.ToUpper(file.Name)} {
			if location, err := LoadZone(name); err != nil || location.String() != file.Name {
				t.Errorf("%s gave %v, %v", name, location, err)
			}
		}
	}
}

// A line that is accepted must tick for ever, or its timer would fire in a loop.
func FuzzLines(f *testing.F) {
	for _, expression := range []string{
		"@daily", "0 0 29 2 *", "5-1 22-2 * NOV-FEB FRI-MON", "0 0 L-3W * *", "0 0 * 2 1#5", "0 0 ? * 1", "H * * * *", ", * * * *",
		"0 0 1 1 * 1971", "cron(0 12 ? * 2/2 *)", "*-\xff/2 62-5 * * 9-2", "0 9, 17 */2 * MON",
	} {
		f.Add(expression, uint32(0))
	}
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		refusal := Check(expression, "")
		s, err := Parse(expression, "America/Santiago")
		sameAsFormat1(t, expression)
		if err != nil {
			if refusal == nil {
				t.Errorf("it passed Check, but: %v", err)
			}
			return
		}
		from := time.Unix(1.8e9+int64(seconds)/2, 0)
		tick := s.Next(from)
		if !tick.After(from) || tick.After(from.AddDate(41, 0, 0)) {
			t.Errorf("after %v comes %v", from, tick)
		}
		third := s.Next(s.Next(tick))
		if latest, missed := s.Resume(from, third); !latest.Equal(third) || missed != 2 {
			t.Errorf("from %v to the third tick, %v: resumed at %v with %d missed", from, third, latest, missed)
		}
	})
}
