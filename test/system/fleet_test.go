//go:build system

package system

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/monitor"
	"github.com/lastcalld/lastcall/test/manual"
)

// withMoto starts a script that has moto on loopback as all of AWS.
const withMoto = `
	export AWS_ENDPOINT_URL=http://127.0.0.1:5000 AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:9 AWS_EC2_METADATA_DISABLED=true
	export AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
	unset AWS_PROFILE HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy
	MOTO_IAM_LOAD_MANAGED_POLICIES=true "$tools/counterparts/bin/moto_server" --host 127.0.0.1 --port 5000 >moto.log 2>&1 &
	trap "kill $!" EXIT
	until grep -q Running moto.log; do sleep 0.1; done
`

func TestTheTerraformModuleAddsToAGroupAndReplacesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/terraform")))
	must(t, os.CopyFS(dir+"/packaging", os.DirFS(checkout+"/packaging")))
	file, err := os.Create(dir + "/policy.zip") // moto stores the function, and never runs it
	must(t, err)
	archive := zip.NewWriter(file)
	_, err = archive.Create("bootstrap")
	must(t, errors.Join(err, archive.Close(), file.Close()))
	// The rollout page's block, as a second module on the same group.
	must(t, os.CopyFS(dir+"/lastcall", os.DirFS(checkout+"/packaging/terraform")))
	rollout := strings.NewReplacer(`module "lastcall" {`, `module "rollout" {`+"\ncount = var.add_lastcall ? 1 : 0\n", `"workers"`, `"builders"`).
		Replace(manual.Find(t, "docs/rollout.md", `module "lastcall"`))
	must(t, os.WriteFile(dir+"/rollout.txt", []byte(rollout), 0o644))

	withoutNetwork(t, dir, "tools='"+tools+"'"+withMoto+`
		'`+filepath.Join(built, "stage", runtime.GOARCH, "lastcall")+`' iam-policy --config packaging/examples/config.yaml >policy.json
		export TF_CLI_ARGS=-no-color
		tofu fmt -check -diff -recursive
		mv rollout.txt rollout.tf
		tofu init -plugin-dir="$tools/conda/tofu/plugins"
		tofu apply -auto-approve
		tofu apply -auto-approve -json -refresh=false -var add_lastcall=true >added.json || { grep '"error"' added.json; exit 1; }
		curl -sS $AWS_ENDPOINT_URL -H 'Authorization: AWS4-HMAC-SHA256 Credential=testing/20270101/us-east-1/autoscaling/aws4_request' \
			-d 'Action=DescribeLifecycleHooks&Version=2011-01-01&AutoScalingGroupName=builders' >hooks.xml
		sed "s|port: 9753|&\n        endpoint: $AWS_ENDPOINT_URL|" -i packaging/prometheus/prometheus.yml
		promtool check service-discovery --timeout 3s packaging/prometheus/prometheus.yml lastcall >targets.json`)

	var changed []string
	for line := range strings.Lines(readFile(t, dir+"/added.json")) {
		var said struct {
			Type   string
			Change struct {
				Action   string
				Resource struct{ Addr string }
			}
		}
		must(t, json.Unmarshal([]byte(line), &said))
		added := said.Change.Action == "create" && regexp.MustCompile(`^module\.(lastcall|rollout)\[0\]\.`).MatchString(said.Change.Resource.Addr)
		// moto gives every hook a made-up notification target, which the next run takes away.
		corrected := said.Change.Action == "update" && strings.Contains(said.Change.Resource.Addr, ".aws_autoscaling_lifecycle_hook.")
		if said.Type == "planned_change" && !added && !corrected {
			changed = append(changed, said.Change.Action+" "+said.Change.Resource.Addr)
		}
	}
	// The group takes the termination policy in place.
	if want := []string{"update aws_autoscaling_group.builders"}; !slices.Equal(changed, want) {
		t.Errorf("besides adding, the module made the changes %q, want %q", changed, want)
	}
	wantIn(t, readFile(t, dir+"/hooks.xml"), ">lastcall<", ">lastcall-launch<")

	var targets []struct{ Labels map[string]string }
	must(t, json.Unmarshal([]byte(readFile(t, dir+"/targets.json")), &targets))
	if len(targets) != 1 || targets[0].Labels["group"] != "workers" || !strings.HasPrefix(targets[0].Labels["instance"], "i-") ||
		!strings.HasSuffix(targets[0].Labels["__address__"], ":9753") {
		t.Errorf("Prometheus found %v, want the example's one instance", targets)
	}
}

func TestTheAlertRulesPassTheirTestsAndUseOnlyRealMetrics(t *testing.T) {
	t.Parallel()
	const dir = checkout + "/packaging/prometheus"
	withoutNetwork(t, dir, "promtool check config prometheus.yml; promtool test rules rules_test.yml")

	page := httptest.NewRecorder()
	monitor.New(func() api.Summary { return api.Summary{} }).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, used := range regexp.MustCompile(`[ (](lastcall_\w+)`).FindAllStringSubmatch(readFile(t, dir+"/rules.yml"), -1) {
		wantIn(t, page.Body.String(), "# TYPE "+used[1]+" ")
	}
}
