//go:build system

package system

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/fake"
)

const examples = checkout + "/packaging/examples"

// withoutNetwork runs a script in dir, where it can reach nothing.
func withoutNetwork(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("unshare", "--net", "sh", "-ec", "ip link set lo up; "+script)
	cmd.Dir = dir
	return output(t, cmd)
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func TestTheScriptsPassShellcheck(t *testing.T) {
	t.Parallel()
	withoutNetwork(t, checkout, "shellcheck .ci/run packaging/scripts/* packaging/release/* packaging/examples/work test/system/*.sh test/system/*/*.sh")
}

// Packer's Amazon plugin is a download, so what only it knows goes unchecked.
func TestThePackerTemplateIsWellFormed(t *testing.T) {
	t.Parallel()
	withoutNetwork(t, examples, "export CHECKPOINT_DISABLE=1; packer fmt -check -diff packer; packer validate -syntax-only packer")
}

func TestTheDefaultConfigIsValidWithItsCommentsSwitchedOn(t *testing.T) {
	m := installed(t, deb)
	m.write("/all.yaml", regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(readFile(t, checkout+"/packaging/config.yaml"), "$1"))
	wantIn(t, m.offline("lastcall check; lastcall check --config /all.yaml"), "checkpoint")
}

func TestTheExampleWorkerFinishesItsMessageInAScaleInUnderItsOwnPolicy(t *testing.T) {
	m := installed(t, rpm)
	queue, bucket := m.Cloud.AddQueue(fake.QueueOptions{}), m.Cloud.AddBucket(fake.BucketOptions{})
	m.configure(readFile(t, examples+"/config.yaml"))
	m.write("/etc/systemd/system/worker.service", readFile(t, examples+"/worker.service"))
	m.write("/usr/local/bin/work", readFile(t, examples+"/work"))
	m.write("/etc/worker.env", strings.Join(append(m.Environment(), "WORK_SECONDS=5", "QUEUE_URL="+queue.URL()), "\n"))
	m.offline("chmod +x /usr/local/bin/work; systemctl enable worker")
	must(t, m.Cloud.SetPolicy([]byte(m.offline("lastcall iam-policy --group workers --queue "+queue.URL()))))
	queue.Send("a film")

	m.boot()
	eventually(t, "the job is protected", m.Protected)
	m.ForceTerminate()

	eventually(t, "the hook is completed", func() bool { return m.Action("lastcall").Completed })
	if counts := queue.Counts(); counts.Deleted != 1 {
		t.Errorf("the queue has %+v", counts)
	}
	wantIn(t, shipped(t, bucket), "a film")
	m.want("systemd-analyze verify --recursive-errors=yes --man=no worker.service", "")
}

// The module has no public home, so git is pointed at the checkout's last commit.
func TestGoInstallGivesABinaryWhoseDemoRuns(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cmd := exec.Command("sh", "-ec", `
		git init --quiet --bare --initial-branch=main "$0/repo"
		git -C "$0/repo" fetch --quiet --update-shallow "$(git rev-parse --show-toplevel)" HEAD:refs/heads/main
		git config --file "$0/gitconfig" url."file://$0/repo".insteadOf https://github.com/lastcalld/lastcall
		git config --file "$0/gitconfig" protocol.file.allow always
		cd "$0"
		export GIT_CONFIG_GLOBAL="$0/gitconfig" GONOPROXY=github.com/lastcalld GONOSUMDB=github.com/lastcalld GOBIN="$0"
		go install github.com/lastcalld/lastcall/cmd/lastcall@main`, dir)
	output(t, cmd)

	wantIn(t, withoutNetwork(t, dir, "./lastcall version; ./lastcall demo"), "lastcall v")
}
