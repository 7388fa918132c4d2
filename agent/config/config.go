// Package config holds the daemon's settings, which package loader reads. A field's
// tags give its key, and any limits: "oneof" lists the words that it takes, and
// "range" the least and greatest duration, where the default is 0s to 48h.
package config

import (
	"cmp"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

// DefaultFile is read if it exists and no other file is named.
const DefaultFile = "/etc/lastcall/config.yaml"

// Config is a valid set of settings. docs/configuration.md explains each.
type Config struct {
	Socket      string       `mapstructure:"socket"`
	StateDir    string       `mapstructure:"state_dir"`
	Listen      string       `mapstructure:"listen"`
	Log         Log          `mapstructure:"log"`
	IMDS        IMDS         `mapstructure:"imds"`
	Protection  Protection   `mapstructure:"protection"`
	Rebalance   Rebalance    `mapstructure:"rebalance"`
	Maintenance Maintenance  `mapstructure:"maintenance"`
	Drain       Drain        `mapstructure:"drain"`
	Hook        Hook         `mapstructure:"hook"`
	CloudWatch  CloudWatch   `mapstructure:"cloudwatch"`
	Webhooks    []Webhook    `mapstructure:"webhooks"`
	Busy        []Probe      `mapstructure:"-"`
	Ready       []Probe      `mapstructure:"-"`
	Steps       []drain.Spec `mapstructure:"-"`
	Sources     []string     `mapstructure:"-"` // the files and variables that were read, in order
	DropIns     string       `mapstructure:"-"` // the conf.d folder that was looked in
}

// Default returns the settings that hold with no config at all.
func Default() Config {
	return Config{
		Socket:      api.DefaultSocket,
		StateDir:    "/var/lib/lastcall",
		Log:         Log{Level: "info", Format: LogText},
		IMDS:        IMDS{Interval: 500 * time.Millisecond},
		Protection:  Protection{Mode: ModeAuto, Linger: time.Minute, Timeout: 30 * time.Second, OnFailure: Refuse},
		Rebalance:   Rebalance{Action: RebalanceAuto, Spread: 5 * time.Minute},
		Maintenance: Maintenance{Lead: 10 * time.Minute},
		Drain:       Drain{Budget: 2 * time.Minute, Reserve: Reserve{Stop: 15 * time.Second, Flush: 15 * time.Second}},
		Hook:        Hook{Name: "lastcall", LaunchName: "lastcall-launch"},
		CloudWatch:  CloudWatch{Interval: time.Minute},
	}
}

// Log is the "log" section.
type Log struct {
	Level  string    `mapstructure:"level" oneof:"debug info warn error"`
	Format LogFormat `mapstructure:"format" oneof:"text json"`
}

// IMDS is the "imds" section.
type IMDS struct {
	// Interval is how often the Spot notice is polled. Other paths take 2, 4 and 120 times as long.
	Interval time.Duration `mapstructure:"interval" range:"10ms 30s"`
}

// Protection is the "protection" section.
type Protection struct {
	Mode      ProtectionMode `mapstructure:"mode" oneof:"auto always never"`
	Linger    time.Duration  `mapstructure:"linger"`
	Timeout   time.Duration  `mapstructure:"timeout" range:"100ms 1h"`
	OnFailure OnFailure      `mapstructure:"on_failure" oneof:"refuse proceed"`
}

// Rebalance is the "rebalance" section.
type Rebalance struct {
	Action    RebalanceAction `mapstructure:"action" oneof:"auto notify pause replace"`
	IdleLimit time.Duration   `mapstructure:"idle_limit" range:"100ms 48h"` // zero if not given
	Spread    time.Duration   `mapstructure:"spread"`
}

// PauseLimit is how long a pause lasts without a job. One that was asked for outlasts
// a fleet's longest termination delay.
func (r Rebalance) PauseLimit() time.Duration {
	if r.Action == RebalancePause {
		return cmp.Or(r.IdleLimit, 130*time.Minute)
	}
	return cmp.Or(r.IdleLimit, 10*time.Minute)
}

// Maintenance is the "maintenance" section.
type Maintenance struct {
	Lead time.Duration `mapstructure:"lead"`
}

// Drain is the "drain" section.
type Drain struct {
	Budget  time.Duration `mapstructure:"budget" range:"100ms 1h"`
	MaxWait time.Duration `mapstructure:"max_wait"` // zero is no cap
	Reserve Reserve       `mapstructure:"reserve"`
}

// Reserve is the "drain.reserve" section.
type Reserve struct {
	Stop  time.Duration `mapstructure:"stop" range:"100ms 1h"`
	Flush time.Duration `mapstructure:"flush" range:"100ms 1h"`
}

// Hook is the "hook" section.
type Hook struct {
	Name             string `mapstructure:"name"`
	LaunchName       string `mapstructure:"launch_name"`
	AbandonOnFailure bool   `mapstructure:"abandon_on_failure"`
}

// CloudWatch is the "cloudwatch" section. It is off without a namespace.
type CloudWatch struct {
	Namespace string        `mapstructure:"namespace"`
	Interval  time.Duration `mapstructure:"interval" range:"10s 1h"`
}

// A Probe is one entry of "busy" or "ready". The loader gives it a Name and an Interval.
type Probe struct {
	Name       string        `mapstructure:"name"` // unique in its list
	Process    string        `mapstructure:"process"`
	ChildrenOf string        `mapstructure:"children_of"`
	Unit       string        `mapstructure:"unit"`
	HTTP       drain.Secret  `mapstructure:"http"`
	Field      string        `mapstructure:"field"`
	Command    []string      `mapstructure:"command"`
	Not        bool          `mapstructure:"not"`
	Interval   time.Duration `mapstructure:"interval" range:"10ms 1h"`
	Timeout    time.Duration `mapstructure:"timeout" range:"10ms 10m"`
}

// A Webhook is one entry of "webhooks".
type Webhook struct {
	URL drain.Secret `mapstructure:"url"`
}

type (
	// A LogFormat is a value of log.format.
	LogFormat string
	// A ProtectionMode says when the daemon owns the scale-in flag.
	ProtectionMode string
	// OnFailure says what becomes of a job whose protection is not confirmed.
	OnFailure string
	// A RebalanceAction says what a rebalance notice leads to.
	RebalanceAction string
)

// The words that those settings take.
const (
	LogText          LogFormat       = "text"
	LogJSON          LogFormat       = "json"
	ModeAuto         ProtectionMode  = "auto"
	ModeAlways       ProtectionMode  = "always"
	ModeNever        ProtectionMode  = "never"
	Refuse           OnFailure       = "refuse"
	Proceed          OnFailure       = "proceed"
	RebalanceAuto    RebalanceAction = "auto"
	RebalanceNotify  RebalanceAction = "notify"
	RebalancePause   RebalanceAction = "pause"
	RebalanceReplace RebalanceAction = "replace"
)

// Plan returns what the config says about every drain.
func (c Config) Plan() *drain.Plan {
	return &drain.Plan{Steps: c.Steps, StopReserve: c.Drain.Reserve.Stop, FlushReserve: c.Drain.Reserve.Flush, MaxWait: c.Drain.MaxWait}
}

// Short writes a duration as a config would: "2m" and not "2m0s".
func Short(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
