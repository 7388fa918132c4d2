// Package e2e tests the real binary against the fake.
package e2e

import (
	"testing"

	"github.com/lastcalld/lastcall/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
