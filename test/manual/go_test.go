package manual

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// compile builds one file against this checkout, with "go build" or "go test -c".
func compile(t *testing.T, r *rig.Rig, file, source string) (program string) {
	t.Helper()
	if testing.Short() {
		t.Skip("links a program")
	}
	args := []string{"build"}
	if strings.HasSuffix(file, "_test.go") {
		args = []string{"test", "-c", "-vet=off"}
	}
	program = r.Path("program")
	if out, err := exec.Command("go", append(args, "-ldflags=-s -w", "-o", program, r.WriteFile(file, source))...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\nin:\n%s", err, out, source)
	}
	return program
}

const holdingProgram = `package main

import (
	"context"
	"fmt"
	"log"

	"github.com/lastcalld/lastcall/agent/api"
)

func main() {
	if err := hold(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func hold(ctx context.Context) error {
	%s
	fmt.Println("working")
	for {
		if event, err := events.Next(); err != nil || event.Type == api.EventStop {
			return err
		}
	}
}`

func TestTheGoSnippetHoldsAJobThroughARestartAndHearsItsStop(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	snippet := strings.Replace(Find(t, "docs/api.md", "client.Hold("), "api.DefaultSocket", fmt.Sprintf("%q", r.Socket), 1)
	program := compile(t, r, "main.go", fmt.Sprintf(holdingProgram, snippet))
	r.StartDaemon()
	job := r.StartCommand(exec.Command(program))
	if job.WaitOutput("working"); !r.Protected() {
		t.Error("the work began without protection")
	}
	r.RestartDaemon()
	r.MustRun("drain", "--within", "1s")
	if result, status := job.Wait(), r.WaitState(api.Drained); result.Code != 0 || !slices.Equal(status.CutOff, []string{"encode-42"}) {
		t.Errorf("the program gave %+v, and the drain ended with %+v", result, status)
	}
	if result := r.StartCommand(exec.Command(program)).Wait(); result.Stdout != "" || !strings.Contains(result.Stderr, "drained") {
		t.Errorf("on a drained instance it gave %+v", result)
	}
}

func TestTheCustomStepsProgramRunsItsStep(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	program := compile(t, r, "main.go", Find(t, "docs/custom-steps.md", "package main"))
	r.Configure("steps: [{type: marker, path: $DIR/leaving}]")
	r.StartDaemonAs(exec.Command(program, "daemon", "--config", r.ConfigFile))
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	if r.WaitState(api.Drained); r.ReadFile("leaving") != "spot" {
		t.Errorf("the step wrote %q", r.ReadFile("leaving"))
	}
}

const faultTest = `package step

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func Test(t *testing.T) {
	%s
	_, err := client.SetInstanceProtection(t.Context(), &autoscaling.SetInstanceProtectionInput{
		AutoScalingGroupName: new("workers"), InstanceIds: []string{host.ID()}, ProtectedFromScaleIn: new(true),
	})
	if err == nil || !host.Protected() {
		t.Errorf("want a call that takes effect and fails, and got %%v", err)
	}
}`

func TestTheCustomStepsPageInjectsAFault(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	program := compile(t, r, "step_test.go", fmt.Sprintf(faultTest, Find(t, "docs/custom-steps.md", "faketest.Standard")))
	if result := r.StartCommand(exec.Command(program)).Wait(); result.Code != 0 {
		t.Error(result.Stdout)
	}
}
