package proc

import "strings"

// InContainer reports whether a process numbers processes differently from this one.
func InContainer(pid int) bool {
	status, err := readFile(pid, "status")
	_, ids, _ := strings.Cut(status, "\nNSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	return err != nil || len(strings.Fields(ids)) > 1
}
