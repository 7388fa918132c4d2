package job

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcalld/lastcall/internal/proc"
)

// limitFiles leaves this process about so many more open files, until restore is called.
func limitFiles(t *testing.T, free int) (restore func()) {
	var was syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &was)
	if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(proc.FileLimit().Used + free), Max: was.Max})); err != nil {
		t.Fatal(err)
	}
	return func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &was) }
}

// It changes a limit of the whole process, so it is not parallel.
func TestAtALimitOnFilesThereIsLessRoomAndAStartCanBeRepeated(t *testing.T) {
	j := &Job{stopping: newMoment()}
	runner := &Runner{Program: Program{"/bin/sh", []string{"sh", "-c", ":"}}, Background: true}
	defer runner.Close()

	restore := limitFiles(t, 100)
	room, why := runner.Room()
	restore()
	if room < 2 || room*filesPerStart > 100 || !strings.Contains(why, "open files") {
		t.Errorf("with 100 files free there is room for %d: %s", room, why)
	}

	restore = limitFiles(t, -1)
	_, err := runner.Run(j, Command{})
	restore()
	if unstarted, ok := errors.AsType[*StartError](err); !ok || !errors.Is(err, ErrNoRoom) || unstarted.Status() != 75 {
		t.Errorf("with none free: %v", err)
	}
	if result, err := runner.Run(j, Command{}); err != nil || !result.Done() {
		t.Errorf("the second try: %+v, %v", result, err)
	}
}
