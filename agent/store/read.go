package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lastcalld/lastcall/agent"
)

// Read returns what is saved in dir, and changes nothing.
func Read(dir string) agent.Found {
	found := readLog(dir)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if id, marked := strings.CutPrefix(entry.Name(), protectingMark); marked {
			found.Protecting = id
		} else if id, marked := strings.CutPrefix(entry.Name(), endedMark); marked {
			found.Ended = append(found.Ended, id)
		} else if entry.Name() == behindMark {
			found.Lost = cmp.Or(found.Lost, fmt.Errorf("the last daemon could not save all jobs in %s", dir))
		}
	}
	return found
}

func readLog(dir string) agent.Found {
	path := filepath.Join(dir, fileName)
	content, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return agent.Found{}
	case err != nil:
		return agent.Found{Lost: err}
	}
	found := parse(content)
	if found.Lost != nil {
		found.Lost = fmt.Errorf("%s: %w", path, found.Lost)
	}
	return found
}

func parse(content []byte) (found agent.Found) {
	var header record
	first, rest, _ := bytes.Cut(content, []byte("\n"))
	switch {
	case json.Unmarshal(first, &header) != nil || header.Version < 1:
		return agent.Found{Lost: errors.New("it is not a state file")}
	case header.Version > Version:
		return agent.Found{Lost: fmt.Errorf("its format is version %d, from a newer lastcall; this one reads %d", header.Version, Version)}
	}

	jobs, number := map[string]agent.Job{}, 1
	for line := range bytes.Lines(rest) {
		number++
		var r record
		switch err := json.Unmarshal(line, &r); {
		case err != nil && !bytes.HasSuffix(line, []byte("\n")):
			// A write that was cut short was never acted on.
		case err == nil && r.State != nil && r.State.Valid():
			if found.State = r.State; header.Version == 1 {
				upgrade(r.State, line)
			}
		case err == nil && r.Job != nil && r.Job.ID != "":
			jobs[r.Job.ID] = *r.Job
		case err == nil && r.Ended != "":
			delete(jobs, r.Ended)
		default:
			found.Lost = fmt.Errorf("line %d is damaged", number)
		}
	}
	if found.State == nil && found.Lost == nil {
		found.Lost = errors.New("it is cut short")
	}
	found.Jobs = slices.Collect(maps.Values(jobs))
	return found
}
