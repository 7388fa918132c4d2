package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// connect opens a connection that lasts until the test ends, and sends text on it.
func connect(t *testing.T, network, address, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial(network, address)
	if err == nil {
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(rig.Patience))
		_, err = conn.Write([]byte(text))
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// hold asks for a job, and reads no more of the reply than its status.
func hold(t *testing.T, r *rig.Rig, id int) (holder net.Conn, status string) {
	t.Helper()
	holder = connect(t, "unix", r.Socket, "PUT /v1/jobs/"+strconv.Itoa(id)+" HTTP/1.1\r\nHost: lastcall\r\nContent-Length: 13\r\n\r\n{\"hold\":true}")
	line, _ := bufio.NewReaderSize(holder, 64).ReadString('\n')
	return holder, strings.TrimSpace(strings.TrimPrefix(line, "HTTP/1.1"))
}

func openFiles(p *rig.Process) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	return len(entries)
}

func TestTenThousandJobsAtOnceAndNoMore(t *testing.T) {
	var files unix.Rlimit
	if _ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files); testing.Short() || files.Cur < 2*api.MaxJobs {
		t.Skip("it is heavy, and needs 20,000 open files")
	}
	t.Parallel()
	r := rig.New(t)
	r.StartDaemon()
	r.Eventually("the start-up's look-ups", func() bool { return r.Count("aws") == 3 })
	idle := openFiles(r.Daemon)
	holders := make([]net.Conn, api.MaxJobs)
	for i := range holders {
		var status string
		if holders[i], status = hold(t, r, i); status != "200 OK" {
			t.Fatalf("job %d: %s", i, status)
		}
	}
	if _, err := r.API.StartJob(t.Context(), "one more", anHour); !api.Refused(err, api.CodeTooManyJobs) {
		t.Errorf("one more got %v", err)
	}

	r.ForceTerminate()
	if status := r.WaitState(api.Draining); len(status.Jobs) != api.MaxJobs || r.Count(setProtection) != 1 {
		t.Errorf("%d jobs, and %d calls to protect them", len(status.Jobs), r.Count(setProtection))
	}
	for _, holder := range holders {
		holder.Close()
	}
	waitHookCompleted(r)
	r.Eventually("the daemon has closed their connections", func() bool { return openFiles(r.Daemon) <= idle+10 })
}

func TestClientsCannotTakeTheFilesThatADrainNeeds(t *testing.T) {
	t.Parallel()
	const files = 128
	r := rig.New(t)
	port := "127.0.0.2:" + reservePort(t)
	r.Configure("listen: " + port + "\nsteps: [{type: command, phase: cordon, run: [touch, $DIR/cordoned]}]")
	r.StartDaemonAs(r.DaemonCommand("ulimit -n " + strconv.Itoa(files)))
	for id := 0; ; id++ {
		if _, status := hold(t, r, id); status == "429 Too Many Requests" && id > files/2 {
			break
		} else if status != "200 OK" {
			t.Fatalf("job %d: %s", id, status)
		}
	}
	r.MustRun("job", "end", "0")

	for range files / 2 {
		connect(t, "unix", r.Socket, "GET /v1/sta")
		connect(t, "tcp", port, "GET /rea")
	}
	r.WaitCalls(spotPath, 5)
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	r.WaitFile("cordoned")
	if log := r.Daemon.Stderr(); strings.Contains(log, "too many open files") {
		t.Error("the daemon ran out of files")
	}
}

func TestIdleConnectionsDoNotKeepAHealthCheckWaiting(t *testing.T) {
	t.Parallel()
	for name, sent := range map[string]string{
		"silent":         "",
		"half a request": "GET /rea",
		"kept alive":     "GET /ready HTTP/1.1\r\nHost: lastcall\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const files = 128
			r := rig.New(t)
			port := "127.0.0.2:" + reservePort(t)
			r.Configure("listen: " + port)
			r.StartDaemonAs(r.DaemonCommand("ulimit -n " + strconv.Itoa(files)))
			r.WaitState(api.Serving)
			r.Eventually("the port is open", func() bool {
				conn, err := net.Dial("tcp", port)
				return err == nil && conn.Close() == nil
			})
			for range files {
				connect(t, "tcp", port, sent)
			}

			// A load balancer gives up sooner than the server does on an idle client.
			check := connect(t, "tcp", port, "GET /ready HTTP/1.1\r\nHost: lastcall\r\n\r\n")
			_ = check.SetDeadline(time.Now().Add(5 * time.Second))
			reply, err := http.ReadResponse(bufio.NewReader(check), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			if reply.StatusCode != http.StatusOK {
				t.Errorf("/ready: %s", reply.Status)
			}
		})
	}
}
