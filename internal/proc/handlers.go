package proc

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Handles reports whether a process has a handler of its own for sig.
//
// A shell catches SIGINT for itself, and bash catches every fatal signal when it
// has an EXIT trap, only to run that and die. For these the script must name sig in a trap.
func Handles(pid int, sig Signal) bool {
	caught := mask(pid, "SigCgt")
	if !caught.has(sig) {
		return false
	}
	catchesAll := caught.has(Signal(syscall.SIGVTALRM))
	if (sig == Signal(syscall.SIGINT) || catchesAll) && IsShell(pid) {
		return traps(script(pid), sig)
	}
	return true
}

// Ignores reports whether sig has no effect on a process because it ignores it.
func Ignores(pid int, sig Signal) bool { return mask(pid, "SigIgn").has(sig) }

// IsShell reports whether a process runs one of the shells that scripts are written for.
func IsShell(pid int) bool {
	program, _ := os.Readlink(path(pid, "exe"))
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "ksh", "zsh"}, filepath.Base(strings.TrimSuffix(program, " (deleted)")))
}

type signalMask uint64

func mask(pid int, name string) signalMask {
	bits, _ := strconv.ParseUint(field(pid, "status", name), 16, 64)
	return signalMask(bits)
}

func (m signalMask) has(sig Signal) bool { return sig.Valid() && m>>(sig-1)&1 == 1 }

// script returns a shell's command line and the file that it runs, which shells keep
// open on a descriptor from 10 up.
func script(pid int) string {
	texts := []string{CommandLine(pid)}
	for _, fd := range numbersIn(path(pid, "fd")) {
		name := path(pid, "fd/"+strconv.Itoa(fd))
		if info, err := os.Stat(name); fd < 10 || err != nil || !info.Mode().IsRegular() {
			continue
		}
		if file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			content, _ := io.ReadAll(io.LimitReader(file, 1<<20))
			file.Close()
			texts = append(texts, string(content))
		}
	}
	return strings.Join(texts, "\n")
}

// traps looks for "trap ACTION ... SIGNAL" outside comment lines, where a variable may stand for the signal.
func traps(script string, sig Signal) bool {
	const trap = `(?im)^(?:[ \t]*[^#\s].*)??[ \t]*\btrap[ \t]+(?:--[ \t]+)?(?:'[^']*'|"(?:\\.|[^"\\])*"|[^\s;'"])+(?:[ \t]+\w+)*?[ \t]+["']?`
	found, _ := regexp.MatchString(trap+fmt.Sprintf(`(?:\$|(?:(?:SIG)?%s|%d)\b)`, strings.TrimPrefix(sig.String(), "SIG"), int(sig)), script)
	return found
}
