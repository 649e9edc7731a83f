package cli

import (
	"os"

	"github.com/cheggaaa/pb/v3"
	"golang.org/x/term"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// startProgress returns a bar on standard error, which is drawn only for a person
// and leaves nothing behind. A total of zero is unknown.
func startProgress(total int64, bytes, wanted bool) *pb.ProgressBar {
	bar := pb.New64(total).SetTemplate(pb.Full).Set(pb.Bytes, bytes).Set(pb.CleanOnFinish, true).SetMaxWidth(100)
	if total == 0 {
		bar.SetTemplateString(`{{counters .}} {{speed .}}`)
	}
	if wanted && isTerminal(os.Stderr) {
		bar.Start()
	}
	return bar
}

func stopProgress(bar *pb.ProgressBar) {
	if bar.IsStarted() {
		bar.Finish()
	}
}
