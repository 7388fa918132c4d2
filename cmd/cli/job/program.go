package job

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A StartError says why a command could not be started.
type StartError struct {
	Name  string
	Cause error
}

func (e *StartError) Error() string { return fmt.Sprintf("cannot run %s: %v", e.Name, e.Cause) }
func (e *StartError) Unwrap() error { return e.Cause }

// Status is what a shell would exit with: 127 for not found, and else 126. For
// [ErrNoRoom] it is that of a refused job, since the work can go elsewhere.
func (e *StartError) Status() int {
	if errors.Is(e, ErrNoRoom) {
		return StatusUnfinished
	}
	if errors.Is(e, exec.ErrNotFound) || errors.Is(e, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// A Program is a command line that looks as if it can be started.
type Program struct {
	path string
	argv []string
}

// Find looks a command up as a shell does, and a script's interpreter too. It
// fails with a [*StartError].
func Find(argv []string) (Program, error) {
	path, err := lookPath(argv[0])
	if err != nil {
		return Program{}, &StartError{argv[0], err}
	}
	switch line := firstLine(path); {
	case bytes.HasPrefix(line, []byte("\x7fELF")), line == nil:
	case bytes.HasPrefix(line, []byte("#!")):
		if err := findInterpreter(string(line[2:])); err != nil {
			return Program{}, &StartError{argv[0], err}
		}
	case bytes.IndexByte(line, 0) >= 0:
		return Program{}, &StartError{argv[0], syscall.ENOEXEC}
	default: // a script that names no interpreter is a shell script
		return Program{"/bin/sh", append([]string{"sh", path}, argv[1:]...)}, nil
	}
	return Program{path, argv}, nil
}

// lookPath is exec.LookPath with a shell's view of "." in PATH, and a short error.
func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) {
		return path, nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return "", errno
	}
	return "", errors.Unwrap(err)
}

// firstLine returns as much of it as the kernel reads, or nil for a file that
// may be run and not read.
func firstLine(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	head := make([]byte, 256)
	n, _ := file.Read(head)
	line, _, _ := bytes.Cut(head[:n], []byte("\n"))
	return line
}

// findInterpreter checks what follows "#!". A carriage return is part of a name,
// which is how a script with Windows line ends fails.
func findInterpreter(line string) error {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	viaEnv := len(words) == 2 && filepath.Base(words[0]) == "env" && !strings.HasPrefix(words[1], "-")
	if !viaEnv {
		words = words[:min(len(words), 1)]
	}
	for _, interpreter := range words {
		if _, err := lookPath(interpreter); err != nil {
			return fmt.Errorf("its interpreter %q: %w", interpreter, err)
		}
	}
	return nil
}
