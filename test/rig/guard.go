package rig

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
)

// checkEnvironment refuses an environment in which the SDK could reach anything
// but loopback. Left to itself, it goes to the real IMDS and AWS.
func checkEnvironment(env []string) error {
	values := map[string]string{"AWS_EC2_METADATA_SERVICE_ENDPOINT": "", "AWS_ENDPOINT_URL": "", "AWS_CONFIG_FILE": ""}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	for name, value := range values {
		switch {
		case name == "AWS_EC2_METADATA_SERVICE_ENDPOINT", name == "AWS_CONTAINER_CREDENTIALS_FULL_URI", strings.HasPrefix(name, "AWS_ENDPOINT_URL"):
			if !isLoopback(value) {
				return fmt.Errorf("%s is %q, which is no URL on a loopback address", name, value)
			}
		case strings.EqualFold(name, "HTTP_PROXY"), strings.EqualFold(name, "HTTPS_PROXY"):
			if value != "" && !isLoopback(value) {
				return fmt.Errorf("%s is %q, which is no URL on a loopback address", name, value)
			}
		case name == "AWS_CONFIG_FILE" && value != os.DevNull:
			return fmt.Errorf("%s must be %s, as a profile can name endpoints", name, os.DevNull)
		case name == "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", name == "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI":
			return fmt.Errorf("%s would send requests past the fake", name)
		}
	}
	return nil
}

// isLoopback takes no host name but localhost, and that only if it is what it says.
func isLoopback(endpoint string) bool {
	parsed, err := url.Parse(endpoint)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return false
	}
	host := parsed.Hostname()
	if strings.EqualFold(host, "localhost") {
		addresses, err := net.LookupIP(host)
		return err == nil && !slices.ContainsFunc(addresses, func(ip net.IP) bool { return !ip.IsLoopback() })
	}
	return net.ParseIP(host).IsLoopback()
}
