package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/store"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
)

// Release clears the protection that a daemon which is not running owns, and
// reports whether there was any. Without saved state it contacts nothing.
func Release(ctx context.Context, cfg config.Config, session *cloud.Session) (released bool, err error) {
	found := store.Read(cfg.StateDir)
	if errors.Is(found.Lost, os.ErrPermission) {
		return false, fmt.Errorf("%w; try sudo", found.Lost)
	}
	saved := found.State
	if saved == nil || (saved.Claim == agent.Unclaimed && found.Protecting == "") || saved.Instance.Group == "" || cfg.Protection.Mode == config.ModeNever {
		return false, nil
	}
	folder, err := lockState(cfg.StateDir)
	if err != nil {
		return false, fmt.Errorf("%w, and clears protection by itself; stop it first", err)
	}
	defer folder.Close()

	// The state may have come with the image, and be another instance's.
	instance, err := cloud.RetryValue(ctx, session.Metadata().Identify)
	if err != nil || instance.ID != saved.Instance.ID {
		return false, err
	}
	scaling := hooks.New(session.AWS(instance.Region), instance.ID)
	err = cloud.RetryFunc(ctx, func(ctx context.Context) error {
		return scaling.Protect(ctx, saved.Instance.Group, false)
	})
	if errors.Is(err, hooks.ErrWrongState) {
		return false, nil
	}
	return err == nil, err
}
