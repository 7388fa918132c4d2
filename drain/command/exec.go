package command

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/proc"
)

// Exec runs a command outside a drain, as a step would but with nothing logged. When ctx
// ends, the command and its descendants are killed. The error has its last output.
func Exec(ctx context.Context, argv []string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return named(entry, withheld) })
	return execute(ctx, ctx, cmd, newOutput(zap.NewNop(), new(Step).secrets(os.Environ())), func(proc.Group) {})
}
