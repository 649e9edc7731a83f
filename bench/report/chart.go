package report

import (
	"bytes"
	"image/color"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

// A Chart is a column of panels.
type Chart []Panel

// A Panel shows the medians of rows of one unit, as lines or as groups of bars.
type Panel struct {
	Title  string
	Bars   bool
	labels []string
	rows   Results
}

// Add puts a row next along the axis, unless it is nil.
func (p *Panel) Add(label string, row *Row) {
	if row != nil {
		p.labels, p.rows.Rows = append(p.labels, label), append(p.rows.Rows, row)
	}
}

const (
	panelWidth, panelHeight = 780, 260
	legendWidth             = 125
	barWidth                = 29
)

// Save writes the panels that have rows as SVG. With none, it writes nothing.
func (c Chart) Save(path string) error {
	c = slices.DeleteFunc(slices.Clone(c), func(p Panel) bool { return len(p.labels) == 0 })
	if len(c) == 0 {
		return nil
	}
	svg := vgsvg.New(panelWidth, vg.Length(panelHeight*len(c)))
	canvas := draw.New(svg)
	canvas.SetColor(color.White) // Or the text is lost on a dark page.
	canvas.Fill(canvas.Path())
	tiles := draw.Tiles{Rows: len(c), Cols: 1, PadY: 20, PadTop: 10, PadBottom: 10, PadLeft: 10, PadRight: 10}
	var all Results // So that a system looks the same in every panel.
	for _, panel := range c {
		all.Rows = append(all.Rows, panel.rows.Rows...)
	}
	for i, panel := range c {
		if err := panel.draw(tiles.At(canvas, 0, i), all.systems()); err != nil {
			return err
		}
	}
	var text bytes.Buffer
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

func (p Panel) draw(canvas draw.Canvas, systems []string) error {
	graph, legend := plot.New(), plot.NewLegend()
	graph.Title.Text, graph.Title.Padding = p.Title, 10
	graph.Y.Tick.Marker, graph.Y.Tick.Length, graph.Y.Width = ticks(p.rows.Rows[0].Unit), 0, 0
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 200}
	graph.Add(grid)

	for i, system := range systems {
		if !slices.Contains(p.rows.systems(), system) {
			continue
		}
		add := p.line
		if p.Bars {
			add = p.bars
		}
		thumbnails, err := add(graph, systems, i)
		if err != nil {
			return err
		}
		legend.Add(system, thumbnails...)
	}
	graph.NominalX(p.labels...)
	graph.X.Min, graph.X.Max = -0.5, float64(len(p.labels))-0.5
	graph.Y.Min, graph.Y.Max = 0, graph.Y.Max*1.1
	graph.Draw(draw.Crop(canvas, 0, -legendWidth, 0, 0))

	legend.Top, legend.Left, legend.Padding, legend.TextStyle.Font.Size = true, true, 5, 10
	legend.Draw(draw.Crop(canvas, canvas.Size().X-legendWidth+8, 0, 0, -25))
	return nil
}

// points returns a system's medians, and the rows that they are from.
func (p Panel) points(system string) (points plotter.XYs, rows []*Row) {
	for x, row := range p.rows.Rows {
		if s := row.Of(system); s != nil {
			points, rows = append(points, plotter.XY{X: float64(x), Y: Median(s.Values)}), append(rows, row)
		}
	}
	return points, rows
}

func (p Panel) line(graph *plot.Plot, systems []string, i int) ([]plot.Thumbnailer, error) {
	points, _ := p.points(systems[i])
	line, marks, err := plotter.NewLinePoints(points)
	if err != nil {
		return nil, err
	}
	line.Color, line.Width = colorOf(systems, i), 1.8
	marks.Color, marks.Shape, marks.Radius = line.Color, plotutil.Shape(i), 3.5
	graph.Add(line, marks)
	return []plot.Thumbnailer{line, marks}, nil
}

func (p Panel) bars(graph *plot.Plot, systems []string, i int) ([]plot.Thumbnailer, error) {
	points, rows := p.points(systems[i])
	heights, texts := make(plotter.Values, len(p.labels)), make([]string, len(points))
	for j, point := range points {
		heights[int(point.X)], texts[j] = point.Y, Short(int(point.Y))
		if peer, _ := rows[j].Peers(); peer != nil && Ours(systems[i]) {
			texts[j] = formatRatio(rows[j].Ratio(rows[j].Of(systems[i]), peer)) + "\n" + texts[j]
		}
	}
	bars, err := plotter.NewBarChart(heights, barWidth-2)
	if err != nil {
		return nil, err
	}
	bars.Color, bars.LineStyle.Width = colorOf(systems, i), 0
	shown := slices.DeleteFunc(slices.Clone(systems), func(s string) bool { return !slices.Contains(p.rows.systems(), s) })
	bars.Offset = barWidth * (vg.Length(slices.Index(shown, systems[i])) - vg.Length(len(shown)-1)/2)
	labels, err := plotter.NewLabels(plotter.XYLabels{XYs: points, Labels: texts})
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: bars.Offset, Y: 2}
	for j := range labels.TextStyle {
		labels.TextStyle[j].XAlign, labels.TextStyle[j].Font.Size = draw.XCenter, 8
	}
	graph.Add(bars, labels)
	return []plot.Thumbnailer{bars}, nil
}

// colorOf gives timerd blues, and the others hues that the colour-blind can tell from them.
func colorOf(systems []string, i int) color.Color {
	palette := []color.RGBA{{213, 94, 0, 255}, {130, 130, 130, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}}
	if systems[i] == Ceiling {
		return color.Gray{Y: 215}
	}
	if Ours(systems[i]) {
		palette, i = []color.RGBA{{0, 90, 170, 255}, {86, 180, 233, 255}}, i-slices.IndexFunc(systems, Ours)
	}
	return palette[i%len(palette)]
}

type ticks Unit

func (unit ticks) Ticks(low, high float64) []plot.Tick {
	major := slices.DeleteFunc(plot.DefaultTicks{}.Ticks(low, high), plot.Tick.IsMinor)
	for i := range major {
		major[i].Label = Format(major[i].Value, Unit(unit))
	}
	return major
}
