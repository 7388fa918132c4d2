package fake_test

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// must unwraps a call that has to work.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func refused(t *testing.T, err error, code, phrase string) {
	t.Helper()
	if !cloud.Says(err, code, phrase) {
		t.Fatalf("got %v, want %s with %q", err, code, phrase)
	}
}

// pass moves the bubble's clock on, and lets all that is due happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
