package queue

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/lastcalld/lastcall/cloud"
)

// An Address is what a queue's URL says.
type Address struct {
	Region  string // empty if the host names none, as a local server's does
	Account string
	Name    string
}

// ParseURL reads a queue's URL, in any of the forms that SQS has handed out.
func ParseURL(queueURL string) (Address, error) {
	parsed, err := url.Parse(queueURL)
	var path []string
	if err == nil && (parsed.Scheme == "https" || parsed.Scheme == "http") && parsed.Host != "" {
		path = regexp.MustCompile(`^/(\d+)/([\w-]{1,80}(?:\.fifo)?)$`).FindStringSubmatch(parsed.Path)
	}
	if path == nil {
		return Address{}, fmt.Errorf("%q is not a queue's URL, such as https://sqs.us-east-1.amazonaws.com/123456789012/jobs; aws sqs get-queue-url prints it", queueURL)
	}
	address := Address{Account: path[1], Name: path[2]}
	host := strings.ToLower(parsed.Hostname())
	if region := regexp.MustCompile(`(?:^|\.)([a-z]{2,4}(?:-[a-z]+)+-\d+)\.`).FindStringSubmatch(host); region != nil {
		address.Region = region[1]
	} else if host == "queue.amazonaws.com" {
		address.Region = "us-east-1"
	}
	return address, nil
}

// FIFO reports whether the queue keeps each message group in order.
func (a Address) FIFO() bool { return strings.HasSuffix(a.Name, ".fifo") }

// ARN names the queue in an IAM policy.
func (a Address) ARN() string {
	return fmt.Sprintf("arn:%s:sqs:%s:%s:%s", cloud.PartitionOf(a.Region), cmp.Or(a.Region, "*"), a.Account, a.Name)
}
