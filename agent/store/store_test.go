package store

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
)

var someState = &agent.State{Instance: cloud.Instance{ID: "i-1"}}

func start(id string) agent.Save {
	return agent.Save{Jobs: []agent.JobChange{{ID: id, Job: &agent.Job{ID: id}}}}
}

func end(id string) agent.Save { return agent.Save{Jobs: []agent.JobChange{{ID: id}}} }

func save(t *testing.T, s *Store, changes ...agent.Save) {
	t.Helper()
	for _, change := range changes {
		if err := s.Save(change); err != nil {
			t.Fatal(err)
		}
	}
}

// withJobs returns an open store that holds a state and the jobs a and b.
func withJobs(t *testing.T) (s *Store, path string) {
	s, found := Open(filepath.Join(t.TempDir(), "state"))
	t.Cleanup(s.Close)
	expect(t, found, "", "")
	save(t, s, agent.Save{Reset: true, State: someState}, start("a"), start("gone"), end("gone"), start("b"))
	return s, filepath.Join(s.dir, fileName)
}

func expect(t *testing.T, found agent.Found, jobs, lost string) {
	t.Helper()
	var ids []string
	for _, job := range found.Jobs {
		ids = append(ids, job.ID)
	}
	slices.Sort(ids)
	if got := strings.Join(ids, " "); got != jobs {
		t.Errorf("found the jobs %q, want %q", got, jobs)
	}
	if (found.Lost == nil) != (lost == "") || (lost != "" && !strings.Contains(found.Lost.Error(), lost)) {
		t.Errorf("lost: %v, want %q", found.Lost, lost)
	}
}

func contents(t testing.TB, path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestWhatIsSavedIsThereAtOnceAndPrivate(t *testing.T) {
	s, path := withJobs(t)
	expect(t, Read(s.dir), "a b", "")
	if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Errorf("the file's mode is %s", info.Mode())
	}
	save(t, s, agent.Save{Reset: true, State: someState})
	expect(t, Read(s.dir), "", "")
}

func TestALastLineThatIsTornAnywhereIsNoDamage(t *testing.T) {
	_, path := withJobs(t)
	whole := contents(t, path)
	for cut := strings.LastIndex(whole, `{"job"`); cut < len(whole)-1; cut++ {
		expect(t, parse([]byte(whole[:cut])), "a", "")
		expect(t, parse([]byte(whole[:cut]+"\x00\x00\x00")), "a", "")
	}
}

func TestADamagedFileIsKeptAsideAndWhatIsReadableIsUsed(t *testing.T) {
	for _, test := range []struct{ from, to, jobs, lost string }{
		{`{"job":{"id":"a"`, `{"job":{"id":7`, "b", "line 3 is damaged"},
		{`"id":"i-1"`, `"id":""`, "a b", "line 2 is damaged"},
		{`{"version":2}`, "\x00\x00", "", "not a state file"},
		{`{"version":2}`, `{"version":3}`, "", "from a newer lastcall"},
	} {
		s, path := withJobs(t)
		damaged := strings.Replace(contents(t, path), test.from, test.to, 1)
		_ = os.WriteFile(path, []byte(damaged), 0o600)
		var found agent.Found
		for range 2 { // the first process ends before it has saved
			s, found = Open(s.dir)
			expect(t, found, test.jobs, test.lost)
		}
		save(t, s, agent.Save{Reset: true, State: someState})
		s.Close()
		expect(t, Read(s.dir), "", "")
		if contents(t, path+".damaged") != damaged {
			t.Error("the damaged file was not kept")
		}
	}
}

func TestAFolderInTheFilesPlaceIsMovedAside(t *testing.T) {
	dir := t.TempDir()
	_ = os.Mkdir(filepath.Join(dir, fileName), 0o700)
	s, found := Open(dir)
	defer s.Close()
	expect(t, found, "", "kept as")
	save(t, s, agent.Save{State: someState})
}

func TestWhatACrashInMidRewriteLeftIsRemoved(t *testing.T) {
	s, _ := withJobs(t)
	_ = os.WriteFile(filepath.Join(s.dir, ".state.jsonl4711"), nil, 0o600)
	Open(s.dir)
	if entries, _ := os.ReadDir(s.dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestTheFileStaysSmallButIsNotRewrittenInADrain(t *testing.T) {
	s, path := withJobs(t)
	sizeAfterJobs := func(state *agent.State) int {
		save(t, s, agent.Save{State: state})
		for i := range 3000 {
			id := strings.Repeat("x", 200) + strconv.Itoa(i)
			save(t, s, start(id), end(id))
		}
		return len(contents(t, path))
	}
	draining, serving := sizeAfterJobs(Read("testdata/v1").State), sizeAfterJobs(someState)
	if draining < slack*5/4 || serving > slack+1000 {
		t.Errorf("it has %d bytes in a drain, and %d after it", draining, serving)
	}
	expect(t, Read(s.dir), "a b", "")
}

func TestNothingIsMissingOnceTheDiskTakesWritesAgain(t *testing.T) {
	s, _ := withJobs(t)
	s.closeLog()
	s.log, _ = os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err := s.Save(start("c")); err == nil || !strings.Contains(err.Error(), "no space left") {
		t.Errorf("got %v", err)
	}

	_ = os.RemoveAll(s.dir)
	_ = os.WriteFile(s.dir, nil, 0o600) // not even root can write under a file
	first, second := s.Save(end("a")), s.Save(agent.Save{})
	if first == nil || second == nil || first.Error() != second.Error() {
		t.Errorf("got %v and then %v, want one lasting error", first, second)
	}
	_, found := Open(s.dir)
	expect(t, found, "", "may be out of date")

	_ = os.Remove(s.dir)
	save(t, s, agent.Save{}, start("d"))
	expect(t, Read(s.dir), "b c d", "")
}

// The file is what an upgrade finds. Never edit it: add one for each new version.
func TestAVersion1FileIsReadWhole(t *testing.T) {
	const dir = "testdata/v1"
	found := Read(dir)
	expect(t, found, "build-1 encode-42 poll", "")

	lines := strings.Split(strings.TrimSpace(contents(t, filepath.Join(dir, fileName))), "\n")
	records := map[int]record{len(lines) - 1: {State: found.State}}
	for _, job := range found.Jobs {
		records[map[string]int{"encode-42": 4, "poll": 5, "build-1": 6}[job.ID]] = record{Job: &job}
	}
	if state := found.State; state.Claim != agent.ClaimSet || state.Departure.Hook != agent.HookOpen || state.Drain.Boot != state.Boot {
		t.Errorf("the state was upgraded to %+v", state)
	}
	upgraded := []string{"/state/owns_protection", "/state/may_be_protected", "/state/departure/open", "/state/entered"}
	for i, read := range records {
		encoded, _ := json.Marshal(read)
		again := leaves(encoded)
		for path, value := range leaves([]byte(lines[i])) {
			if again[path] != value && !slices.Contains(upgraded, path) {
				t.Errorf("%s was saved as %s and read as %q", path, value, again[path])
			}
		}
	}
}

// leaves returns every plain value in a JSON text, by its path.
func leaves(text json.RawMessage) map[string]string {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal(text, &items) == nil {
		fields = map[string]json.RawMessage{}
		for i, item := range items {
			fields[strconv.Itoa(i)] = item
		}
	} else if json.Unmarshal(text, &fields) != nil {
		return map[string]string{"": string(text)}
	}
	all := map[string]string{}
	for name, field := range fields {
		for path, value := range leaves(field) {
			all["/"+name+path] = value
		}
	}
	return all
}

func TestMarksOutlastAFullDiskAndADeletedFile(t *testing.T) {
	dir := t.TempDir()
	s, _ := Open(dir)
	defer s.Close()
	state := &agent.State{Instance: cloud.Instance{ID: "i-1"}}
	save := func(change agent.Save, full bool) agent.Found {
		if full {
			s.log, _ = os.OpenFile("/dev/full", os.O_WRONLY, 0)
		}
		if err := s.Save(change); (err != nil) != full {
			t.Fatalf("saving gave %v", err)
		}
		return Read(dir)
	}
	save(agent.Save{Reset: true, State: state}, false)

	state.Claim = agent.ClaimSet
	if found := save(agent.Save{State: state}, true); found.Protecting != "i-1" || found.State.Claim != agent.Unclaimed || found.Lost != nil {
		t.Errorf("after a claim that was not saved: %+v", found)
	}
	job := []agent.JobChange{{ID: "build", Job: &agent.Job{ID: "build", Expires: time.Now()}}}
	if found := save(agent.Save{Jobs: job}, false); found.Lost != nil {
		t.Errorf("after a save that worked: %v", found.Lost)
	}
	if found := save(agent.Save{Jobs: job}, true); found.Lost == nil {
		t.Error("a job with a ttl was lost without a trace")
	}
	save(agent.Save{}, false)
	state.LastReport = &api.Report{ID: "first"}
	if found := save(agent.Save{State: state}, true); !slices.Equal(found.Ended, []string{"first"}) {
		t.Errorf("after a drain whose end was not saved: %+v", found)
	}
	if _ = os.Remove(filepath.Join(dir, fileName)); Read(dir).Protecting != "i-1" {
		t.Error("the claim went with the file")
	}
	state = &agent.State{Instance: cloud.Instance{ID: "i-2"}}
	if found := save(agent.Save{State: state}, false); found.Protecting != "" || found.Ended != nil || found.Lost != nil {
		t.Errorf("on another instance: %+v", found)
	}
}
