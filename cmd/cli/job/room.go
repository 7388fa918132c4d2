package job

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
)

// ErrNoRoom is in the error of a command that could start once others have ended.
var ErrNoRoom = errors.New("no room for another process")

const (
	// A command takes time to start its threads and children. For startUp it is taken
	// to need what the others use on average, and at least assumedTasks.
	startUp      = time.Second
	assumedTasks = 16
	// keeperTasks is what a keeper and a small command need. With fewer, Go would crash.
	keeperTasks = 12
	// filesPerStart covers a job's hold, its input's pipe, and a call about its message.
	filesPerStart = 4
)

// Room returns how many more commands fit under the limits on tasks and open files,
// and names the tightest. It leaves a reserve, so that running commands can still fork
// and their results can be reported. With none running there is always room for one.
func (r *Runner) Room() (commands int, why string) {
	tasks, files := proc.TaskLimit(), proc.FileLimit()
	r.reserve.Do(func() { proc.ReserveThreads(max(min(runtime.GOMAXPROCS(0)+8, tasks.Free()/4), 0)) })

	r.mu.Lock()
	defer r.mu.Unlock()
	starting, least, each := 0, 0, assumedTasks
	if running := len(r.started); running == 0 {
		r.idleFree, least = tasks.Free(), 1
	} else {
		each = max(each, (r.idleFree-tasks.Free())/running)
	}
	for _, started := range r.started {
		if time.Since(started) < startUp {
			starting++
		}
	}
	commands, tightest := (tasks.Free()-tasks.Max/10)/each-starting, tasks
	if byFiles := (files.Free() - max(files.Max/4, 16)) / filesPerStart; byFiles < commands {
		commands, tightest = byFiles, files
	}
	return max(commands, least), fmt.Sprintf("%s and %d commands still starting", tightest, starting)
}
