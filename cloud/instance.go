package cloud

import "time"

// An Instance is the machine the daemon runs on.
type Instance struct {
	ID        string `json:"id"`
	Account   string `json:"account"`
	Region    string `json:"region"`
	Zone      string `json:"zone"`
	Type      string `json:"type,omitempty"`
	PrivateIP string `json:"private_ip"`
	PublicIP  string `json:"public_ip,omitempty"`
	// Group is empty outside an Auto Scaling group, and while that is not known.
	Group string `json:"group,omitempty"`
	// Started is when EC2 last started the instance. A reboot leaves it alone.
	Started  time.Time `json:"started"`
	OnDemand bool      `json:"on_demand,omitempty"`
}
