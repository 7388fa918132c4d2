package drain

import (
	"context"

	"github.com/lastcalld/lastcall/drain/finding"
)

// A WriteChecker is a step with a test that has to write something.
type WriteChecker interface {
	// CheckWrite is called after Check, and only for doctor --write. It writes as Run
	// would, something small that harms nothing, and says what it has left behind.
	CheckWrite(ctx context.Context, env *Env) []finding.Finding
}
