package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Markdown returns the figures, then the server's CPU per operation, as tables
// that also line up in a terminal.
func (r *Results) Markdown() string {
	if len(r.Rows) == 0 {
		return "Not measured yet.\n"
	}
	text := r.table(true, figure)
	if cpu := r.table(false, func(_ *Row, s *Series) string {
		if len(s.CPU) == 0 {
			return ""
		}
		return Format(Median(s.CPU), Seconds)
	}); cpu != "" {
		text += "\nServer CPU per operation:\n\n" + cpu
	}
	rounds := map[string]int{}
	for _, row := range r.Rows {
		rounds[row.Source] = max(rounds[row.Source], len(row.Series[0].Values))
	}
	text += "\n"
	for _, source := range slices.Sorted(maps.Keys(rounds)) {
		text += fmt.Sprintf("- %s of %s\n", english.Plural(rounds[source], "round", ""), source)
	}
	return text
}

// figure returns a median and its spread and, for timerd, how it compares.
func figure(row *Row, s *Series) string {
	median := Median(s.Values)
	if row.Absolute && row.Unit == Count {
		median = slices.Max(s.Values) // One failure in any round is a miss.
	}
	cell := Format(median, row.Unit)
	if low, high := slices.Min(s.Values), slices.Max(s.Values); low != high && row.Unit != Count {
		cell += fmt.Sprintf(" ±%.0f%%", 50*(high-low)/median)
	}
	if Ours(s.System) && row.Absolute && median > row.Must {
		return cell + " missed"
	}
	reference, best := row.Peers()
	if !Ours(s.System) || reference == nil {
		return cell
	}
	cell += " **" + formatRatio(row.Ratio(s, reference)) + "**"
	if row.Ratio(s, reference) < row.Must {
		cell += " missed"
	}
	if best != reference {
		cell += fmt.Sprintf(" (%s %s)", formatRatio(row.Ratio(s, best)), best.System)
	}
	return cell
}

// formatRatio rounds down, so that a miss never reads as the target.
func formatRatio(ratio float64) string {
	return fmt.Sprintf("%.2fx", math.Floor(ratio*100+1e-9)/100)
}

// systems lists the peers, then timerd.
func (r *Results) systems() []string {
	var peers, ours []string
	for _, row := range r.Rows {
		for _, s := range row.Series {
			list := &peers
			if Ours(s.System) {
				list = &ours
			}
			if !slices.Contains(*list, s.System) {
				*list = append(*list, s.System)
			}
		}
	}
	return append(peers, ours...)
}

// table has a column for each system. It leaves out empty rows and columns.
func (r *Results) table(aims bool, cell func(*Row, *Series) string) string {
	systems := r.systems()
	lines := [][]string{slices.Concat([]string{"Measure", "Case"}, systems, []string{"Must", "Goal"})}
	for _, row := range r.Rows {
		cells := make([]string, len(systems)+2)
		for _, s := range row.Series {
			cells[slices.Index(systems, s.System)] = cell(row, s)
		}
		if cmp.Or(cells...) == "" {
			continue
		}
		for i, aim := range []float64{row.Must, row.Goal} {
			switch {
			case !aims || aim == 0 && (i > 0 || !row.Absolute):
			case row.Absolute:
				cells[len(systems)+i] = "≤ " + Format(aim, row.Unit)
			default:
				cells[len(systems)+i] = Format(aim, Factor)
			}
		}
		lines = append(lines, append([]string{row.Name, row.Case}, cells...))
	}
	if len(lines) == 1 {
		return ""
	}

	text := make([]string, len(lines)+1)
	for column, title := range lines[0] {
		width := 0
		for _, line := range lines[1:] {
			width = max(width, utf8.RuneCountInString(line[column]))
		}
		if width == 0 {
			continue
		}
		width = max(width, utf8.RuneCountInString(title))
		text[0] += fmt.Sprintf("| %-*s ", width, title)
		text[1] += "|" + strings.Repeat("-", width+2)
		for i, line := range lines[1:] {
			text[i+2] += fmt.Sprintf("| %-*s ", width, line[column])
		}
	}
	return strings.Join(text, "|\n") + "|\n"
}

// Format writes a value for people: counts in full, the rest to three figures.
func Format(v float64, unit Unit) string {
	if unit == Count {
		return humanize.Comma(int64(math.Round(v)))
	}
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64) // It was just formatted.
	if unit == Factor {
		return fmt.Sprintf("%gx", v)
	}
	v, prefix := humanize.ComputeSI(v)
	return fmt.Sprintf(map[Unit]string{Rate: "%.3g%s/s", Seconds: "%.3g %ss", Bytes: "%.3g %sB"}[unit], v, prefix)
}

// Splice replaces what stands between a suite's two markers in a page.
func Splice(page, suite, text string) (string, error) {
	begin, end := "<!-- "+suite+": written by the benchmark -->\n", "<!-- end of "+suite+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("the page lacks %q followed by %q", begin, end)
	}
	return before + begin + "\n" + text + "\n" + end + after, nil
}

// Short writes a number of things as a heading would: 20k, 10M.
func Short(n int) string {
	v, prefix := humanize.ComputeSI(float64(n))
	return fmt.Sprintf("%.3g%s", v, prefix)
}
