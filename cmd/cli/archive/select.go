package archive

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

// matches reports whether a log is one that the user asked for: by its path, a folder or a
// glob. One that does not begin with a slash may begin at any depth.
func matches(asked, name string) bool {
	rooted := path.Join("/", name)
	return slices.ContainsFunc([]string{asked, logship.Path(asked).InKey()}, func(asked string) bool {
		full := path.Join("/", asked)
		if path.IsAbs(asked) {
			return strings.HasPrefix(rooted+"/", full+"/") || logdir.Matches(full, rooted)
		}
		return strings.Contains(rooted+"/", full+"/") || logdir.Matches("/**"+full, rooted)
	})
}

// Select returns the logs that were asked for in that order, or all by name. A rotated file
// is part of its log, unless it was asked for alone.
func (c *Catalog) Select(asked []string) ([]*Log, error) {
	names := slices.Sorted(maps.Keys(c.byName))
	chosen, order := map[string]*Log{}, []string{}
	if len(asked) == 0 {
		asked = []string{"/"}
	}
	for _, pattern := range asked {
		found := pattern == "/"
		for _, name := range names {
			if !matches(pattern, name) {
				// A log may have no file under its own name: just after a rotation, or if each has a date.
				isFile := c.byName[name][0].stream != ""
				if name, _ = rotationOf(name); !isFile || name == "" || !matches(pattern, name) {
					continue
				}
			}
			if found = true; chosen[name] == nil {
				chosen[name], order = &Log{Name: name, versions: slices.Clone(c.byName[name])}, append(order, name)
			}
		}
		if told := c.tellUnshipped(pattern); !found && !told {
			return nil, fmt.Errorf("%s has no log %s; without a path, this command lists them", c.archive.url(c.archive.prefix), pattern)
		}
	}
	for _, name := range names {
		if base, rank := rotationOf(name); chosen[base] != nil && len(c.byName[name][0].stream) > 0 {
			for _, v := range c.byName[name] {
				v.rotated, v.zipped, v.rank = true, path.Ext(name) == ".gz", rank
			}
			chosen[base].versions = append(chosen[base].versions, c.byName[name]...)
			delete(chosen, name)
		} else if chosen[name] == nil && chosen[packedRotationOf(name)] != nil {
			c.tell("%s is left out, as only gzip can be unpacked; name it alone to get it as it is", name)
		}
	}
	var logs []*Log
	for _, name := range order {
		if log := chosen[name]; log != nil && len(log.versions) > 0 {
			slices.SortFunc(log.versions, olderFirst)
			logs = append(logs, log)
		}
	}
	return logs, nil
}

// tellUnshipped tells of what no piece shows: logs that the last drain could not ship or that
// it has no offsets for, and objects that are no pieces. It reports whether there were any logs.
func (c *Catalog) tellUnshipped(asked string) (told bool) {
	last := c.drains[len(c.drains)-1].id()
	for _, d := range c.drains {
		for _, key := range d.strays {
			if matches(asked, path.Dir(strings.TrimPrefix(key, string(d.folder)))) {
				c.tell("%s is left out, as it is not named like a piece of a log", c.archive.url(key))
			}
		}
		if d.id() != last { // which has a folder for each s3 step
			continue
		}
		for _, r := range d.logs.NotShipped {
			if r.Pieces == "" && (matches(asked, r.Path.InKey()) || logdir.Matches(string(r.Path), asked)) {
				c.tell("%s was not shipped in full: %s", r.Path, r.Reason)
				told = true
			}
		}
		if n := d.logs.Unlisted.NotShipped; n > 0 && asked == "/" {
			c.tell("%d more logs were not shipped in full, which the report does not name", n)
		}
	}
	return told
}
