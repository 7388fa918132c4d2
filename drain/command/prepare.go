package command

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/drain"
)

// prepare works out the arguments, user and environment, and starts nothing.
func (s *Step) prepare(env *drain.Env, argv []drain.Template, deadline time.Time) (*exec.Cmd, error) {
	args := make([]string, len(argv))
	for i, arg := range argv {
		var err error
		if args[i], err = arg.Expand(env); err != nil {
			return nil, err // a path with a part left out may be the wrong one to act on
		}
	}
	cmd := newCommand(args)
	if s.User != "" {
		if err := runAs(cmd, s.User); err != nil {
			return nil, fmt.Errorf("run as %s: %w", s.User, err)
		}
	}
	cmd.Env = append(cmd.Env, "LASTCALL_REASON="+string(env.Reason), "LASTCALL_INSTANCE_ID="+env.Instance.ID)
	if !deadline.IsZero() {
		cmd.Env = append(cmd.Env, "LASTCALL_DEADLINE="+deadline.UTC().Format(time.RFC3339))
	}
	cmd.Env = append(cmd.Env, s.variables()...)
	return cmd, cmd.Err
}

// newCommand returns a command with the variables that it may inherit from the daemon.
func newCommand(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return named(entry, withheld) })
	return cmd
}

// runAs gives cmd the ids, groups and home of a user, named or numbered.
func runAs(cmd *exec.Cmd, name string) error {
	lookUp := user.Lookup
	if _, err := strconv.Atoi(name); err == nil {
		lookUp = user.LookupId
	}
	account, err := lookUp(name)
	if err != nil {
		return err
	}
	home := []string{"HOME=" + account.HomeDir, "USER=" + account.Username, "LOGNAME=" + account.Username}
	if account.Uid == strconv.Itoa(os.Geteuid()) {
		cmd.Env = append(cmd.Env, home...)
		return nil
	}

	groups, err := account.GroupIds()
	if err != nil {
		return err
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return err
		}
		ids = append(ids, uint32(id))
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return !named(entry, public) }), home...)
	return nil
}
