package cli

import (
	"fmt"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/spelling"
)

// Completion is the command that sets up a shell to complete commands and flags.
type Completion struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// Help adds examples to --help.
func (*Completion) Help() string {
	return `Add one of these to your shell's start-up file:

	source <(timerd completion bash)
	source <(timerd completion zsh)
	timerd completion fish | source`
}

// Each shell is told to ask timerd itself, so the script never goes out of date.
var completionScripts = map[string]string{
	"bash": `complete -C timerd timerd`,
	"zsh":  `autoload -Uz compinit bashcompinit; (( $+functions[compdef] )) || compinit; bashcompinit; complete -C timerd timerd`,
	"fish": `complete --command timerd --no-files --arguments '(env COMP_LINE=(commandline --current-process --cut-at-cursor) timerd)'`,
}

// Run prints the script.
func (cmd *Completion) Run() error {
	_, err := fmt.Println(completionScripts[cmd.Shell])
	return err
}

// MaybeComplete prints completions and exits, if a shell has run the program to ask for them.
func MaybeComplete(parser *kong.Kong) {
	kongplete.Complete(parser, kongplete.WithPredictors(map[string]complete.Predictor{
		"file":     complete.PredictFiles("*"),
		"state":    complete.PredictSet(spelling.Names[pb.State]()...),
		"priority": complete.PredictSet(spelling.Names[pb.Priority]()...),
	}))
}
