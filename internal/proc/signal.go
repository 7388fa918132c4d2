package proc

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Signal is a signal as people write it in a config or a flag: TERM, SIGTERM,
// sigterm or 15. Zero is none.
type Signal syscall.Signal

// The signals of a stop.
const (
	Term     = Signal(syscall.SIGTERM)
	Kill     = Signal(syscall.SIGKILL)
	Stop     = Signal(syscall.SIGSTOP)
	Continue = Signal(syscall.SIGCONT)
)

// lastSignal is Linux's SIGRTMAX.
const lastSignal = 64

// UnmarshalText reads a signal's name or number.
func (s *Signal) UnmarshalText(text []byte) error {
	name := strings.ToUpper(strings.TrimSpace(string(text)))
	number, err := strconv.Atoi(name)
	if err != nil {
		number = int(unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG")))
	}
	if !Signal(number).Valid() {
		return fmt.Errorf("unknown signal %q; use a name such as TERM, QUIT or USR1, or a number from 1 to %d", text, lastSignal)
	}
	*s = Signal(number)
	return nil
}

// Valid reports whether there is such a signal.
func (s Signal) Valid() bool { return s >= 1 && s <= lastSignal }

// MeansEnd reports whether programs usually take the signal as a request to end.
func (s Signal) MeansEnd() bool {
	switch syscall.Signal(s) {
	case syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGKILL:
		return true
	}
	return false
}

func (s Signal) String() string {
	if name := unix.SignalName(syscall.Signal(s)); name != "" || s == 0 {
		return name
	}
	return "signal " + strconv.Itoa(int(s))
}

// Set makes a Signal a flag's value.
func (s *Signal) Set(text string) error { return s.UnmarshalText([]byte(text)) }

// Type names the flag's value in help.
func (*Signal) Type() string { return "signal" }
