package cloud

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

// What one read may take, token included. IMDS nearly always answers within
// milliseconds or not at all, and a poller is blind while it waits. But a slow IMDS
// must not stay unread, so the read after a slow one gets longer.
const (
	metadataTimeout     = time.Second
	slowMetadataTimeout = 4 * time.Second
)

// Metadata reads IMDS. Each has a token of its own, so one that hangs holds up
// no other.
type Metadata struct {
	client *imds.Client
	slow   atomic.Bool
}

// Metadata returns a new IMDS reader.
func (s *Session) Metadata() *Metadata { return &Metadata{client: s.imdsClient()} }

// An Item is IMDS's answer for one path.
type Item struct {
	Found bool // false is a 404, the normal answer for "no notice"
	Body  string
	Date  time.Time // AWS's clock, to the second; zero if it did not say
}

// Get reads a path under /latest/meta-data/. A refused token is replaced within
// the call.
func (m *Metadata) Get(ctx context.Context, path string) (Item, error) {
	var body []byte
	seen, err := m.exchange(ctx, func(ctx context.Context) error {
		out, err := m.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
		if err == nil {
			body, err = io.ReadAll(out.Content)
		}
		return err
	})
	switch {
	case err == nil:
		date, _ := http.ParseTime(seen.date)
		return Item{Found: true, Body: strings.TrimSpace(string(body)), Date: date}, nil
	case seen.status == http.StatusNotFound && !seen.forToken:
		return Item{}, nil
	default:
		return Item{}, fmt.Errorf("read %s from IMDS: %w", path, seen.explain(err))
	}
}

// Identify reads who this instance is. Group is set only if IMDS shows the instance's tags.
func (m *Metadata) Identify(ctx context.Context) (Instance, error) {
	// None of the single paths is worth staying blind to notices for.
	read := func(path string) string {
		item, _ := m.Get(ctx, path)
		return item.Body
	}
	instance, err := m.identityDocument(ctx)
	if err != nil {
		// All of it but the account and the start has a path of its own.
		if instance.ID = read("instance-id"); instance.ID != "" {
			instance.Region = read("placement/region")
		}
		if !instance.named() {
			return Instance{}, err
		}
		instance.Zone, instance.Type, instance.PrivateIP = read("placement/availability-zone"), read("instance-type"), read("local-ipv4")
	}
	if address, err := netip.ParseAddr(read("public-ipv4")); err == nil {
		instance.PublicIP = address.String()
	}
	instance.OnDemand = read("instance-life-cycle") == "on-demand"
	instance.Group = read("tags/instance/aws:autoscaling:groupName")
	return instance, nil
}

func (m *Metadata) identityDocument(ctx context.Context) (instance Instance, err error) {
	seen, err := m.exchange(ctx, func(ctx context.Context) error {
		doc, err := m.client.GetInstanceIdentityDocument(ctx, nil)
		if err == nil {
			instance = Instance{
				ID: doc.InstanceID, Account: doc.AccountID, Region: doc.Region, Zone: doc.AvailabilityZone,
				Type: doc.InstanceType, PrivateIP: doc.PrivateIP, Started: doc.PendingTime.UTC(),
			}
		}
		return err
	})
	if err == nil && !instance.named() {
		err = errors.New("it names no instance id and region")
	}
	if err != nil {
		return Instance{}, fmt.Errorf("read the identity document from IMDS: %w", seen.explain(err))
	}
	return instance, nil
}

func (i Instance) named() bool { return strings.HasPrefix(i.ID, "i-") && i.Region != "" }

// exchange runs an SDK call, once more if its token was refused, and returns
// what was last seen on the wire, which the SDK's errors hide.
func (m *Metadata) exchange(ctx context.Context, call func(context.Context) error) (*observation, error) {
	seen, began, timeout := new(observation), time.Now(), metadataTimeout
	if m.slow.Load() {
		timeout = slowMetadataTimeout
	}
	defer func() { m.slow.Store(time.Since(began) > metadataTimeout/2) }()
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, observationKey{}, seen), timeout)
	defer cancel()
	err := call(ctx)
	if seen.status == http.StatusUnauthorized {
		err = call(ctx)
	}
	return seen, err
}
