package manual

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// To run these commands would be to run the suite again. What can go stale is that they select tests.
func TestEveryGoTestCommandSelectsTests(t *testing.T) {
	t.Parallel()
	testName := regexp.MustCompile(`(?m)^func (Test\w+)`)
	for _, command := range Commands(t, "go test") {
		var source, names strings.Builder
		for _, arg := range command.Args {
			if folder, isPackage := strings.CutPrefix(arg, "./"); isPackage {
				for _, text := range sources(t, strings.Replace(folder, "...", "**", 1)+"/*_test.go") {
					source.WriteString(text)
				}
			}
		}
		for _, match := range testName.FindAllStringSubmatch(source.String(), -1) {
			fmt.Fprintln(&names, match[1])
		}
		parts := []string{"Test"}
		if i := slices.Index(command.Args, "-run"); i >= 0 {
			topLevel, _, _ := strings.Cut(command.Args[i+1], "/")
			parts = strings.Split(topLevel, "|")
		}
		for _, part := range parts {
			if !regexp.MustCompile(part).MatchString(names.String()) {
				t.Errorf("%s: in go test %q, %s selects no test", command.Page, command.Args, part)
			}
		}
	}
}

func TestEveryMakeTargetExists(t *testing.T) {
	t.Parallel()
	for _, command := range Commands(t, "make") {
		// Asked whether a target is up to date, make exits 2 only if it does not know it.
		ask := exec.Command("make", append([]string{"-C", "../..", "--question", "MAKE=true"}, command.Args...)...)
		if out, _ := ask.CombinedOutput(); ask.ProcessState.ExitCode() > 1 {
			t.Errorf("%s: %s", command.Page, out)
		}
	}
}

// The real Packer and OpenTofu get these folders in make test-system.
func TestTheExampleFleetsCommandsSetTheVariablesThatItsTemplatesNeed(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	must(t, os.CopyFS(r.Path("packaging/examples"), os.DirFS("../../packaging/examples")))
	r.install("go", `[ "$2" = ../../cmd/lastcall ] && shift 2 && exec lastcall "$@"`)
	r.install("ls", `echo "$@"`)
	for _, tool := range []string{"packer", "terraform"} {
		r.install(tool, `echo "$@" >>"$HOME/`+tool+`.args"`)
	}
	r.run(Find(t, "docs/install.md", "packer build"))
	must(t, r.Cloud.SetPolicy([]byte(r.ReadFile("packaging/examples/terraform/policy.json"))))
	for _, tool := range []string{"packer", "terraform"} {
		var needed, given []string
		for _, text := range sources(t, "packaging/examples/"+tool+"/*") {
			for _, match := range regexp.MustCompile(`(?ms)^variable "(\w+)" \{(.*?)^\}`).FindAllStringSubmatch(text, -1) {
				if !strings.Contains(match[2], "default") {
					needed = append(needed, match[1])
				}
			}
		}
		for _, match := range regexp.MustCompile(`-var (\w+)=`).FindAllStringSubmatch(r.ReadFile(tool+".args"), -1) {
			given = append(given, match[1])
		}
		slices.Sort(needed)
		if slices.Sort(given); !slices.Equal(given, needed) {
			t.Errorf("%s is given %q, and needs %q", tool, given, needed)
		}
	}
}

// Copied into a group that exists, that block makes Terraform replace the group.
func TestNoTerraformExampleHasAnInitialLifecycleHook(t *testing.T) {
	t.Parallel()
	examples := sources(t, "packaging/**/*.tf")
	for _, block := range Blocks(t, "**") {
		examples[fmt.Sprint(block.Page, ":", block.Line)] = block.Text
	}
	for name, text := range examples {
		if strings.Contains(text, "initial_lifecycle_hook") {
			t.Errorf("%s has one", name)
		}
	}
}
