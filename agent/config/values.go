package config

import (
	"encoding"
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lastcalld/lastcall/drain"
)

// maxSocketPath is what fits in a sockaddr_un on Linux.
const maxSocketPath = 107

// scalar turns text into a value of type want that its key allows.
func scalar(at place, text string, want reflect.Type) (any, error) {
	if !at.listed { // in a list such as argv, a quoted space is meant
		text = strings.TrimSpace(text)
	}
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("has a NUL character in it")
	}
	value := reflect.New(want).Elem()
	switch {
	case want == reflect.TypeFor[time.Duration]():
		return duration(at.rule, text)
	case readsText(want):
		err := value.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
		if err != nil && at.secret() {
			err = errors.New("must be NAME=value, with {{word}} for a {word} that is no placeholder")
		}
		return value.Interface(), err
	case want.Kind() == reflect.Bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return nil, fmt.Errorf("%s is neither true nor false", quote(text))
	case value.CanInt():
		number, err := strconv.ParseInt(text, 10, want.Bits())
		if err != nil {
			return nil, fmt.Errorf("%s is not a whole number, or is too large", quote(text))
		}
		return number, nil
	case choices(at.rule) != nil:
		return choose(text, choices(at.rule))
	default:
		return text, checkText(at.rule, text)
	}
}

func choices(key string) []string {
	switch key {
	case "log.level":
		return []string{"debug", "info", "warn", "error"}
	case "log.format":
		return words(LogText, LogJSON)
	case "protection.mode":
		return words(ModeAuto, ModeAlways, ModeNever)
	case "protection.on_failure":
		return words(Refuse, Proceed)
	case "rebalance.action":
		return words(RebalanceAuto, RebalanceNotify, RebalancePause, RebalanceReplace)
	case "steps.phase":
		return words(drain.Phases...)
	case "steps.reasons":
		return words(drain.Reasons...)
	}
	return nil
}

func words[Word ~string](values ...Word) (list []string) {
	for _, value := range values {
		list = append(list, string(value))
	}
	return list
}

func choose(text string, allowed []string) (string, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(allowed, word) {
		return "", fmt.Errorf("%s is not known; %s", quote(text), suggest(word, allowed))
	}
	return word, nil
}

// bounds gives the range of a duration. No hook holds an instance past 48 hours.
func bounds(key string) (least, most time.Duration) {
	switch key {
	case "imds.interval": // a Spot notice lasts two minutes
		return 10 * time.Millisecond, 30 * time.Second
	case "cloudwatch.interval":
		return 10 * time.Second, time.Hour
	case "protection.timeout", "drain.budget", "drain.reserve.stop", "drain.reserve.flush":
		return 100 * time.Millisecond, time.Hour
	case "rebalance.idle_limit":
		return 100 * time.Millisecond, 48 * time.Hour
	}
	return 0, 48 * time.Hour
}

func duration(key, text string) (time.Duration, error) {
	compact := strings.ToLower(strings.Join(strings.Fields(text), ""))
	d, err := time.ParseDuration(compact)
	least, most := bounds(key)
	if err != nil {
		if _, err := time.ParseDuration(compact + "s"); err == nil && !strings.HasSuffix(compact, "m") && len(compact) < 20 {
			return 0, fmt.Errorf("%s has no unit; write %[1]ss for seconds or %[1]sm for minutes", compact)
		}
		return 0, fmt.Errorf("%s is not a duration; write it like 500ms, 90s, 10m or 1h30m", quote(text))
	}
	if d < least || d > most {
		return 0, fmt.Errorf("%s is out of range; use %s to %s", quote(text), Short(least), Short(most))
	}
	return d, nil
}

// Short writes a duration as a config would: "2m" and not "2m0s".
func Short(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func checkText(key, text string) error {
	matches := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) }
	switch {
	case (key == "socket" || key == "state_dir") && (text == "" || text[0] == '~'):
		return errors.New("must be a full path; remove the key for the default")
	case key == "socket" && len(text) > maxSocketPath:
		return fmt.Errorf("is %d bytes long, and a socket's path can have %d; use a shorter one", len(text), maxSocketPath)
	case key == "listen" && text != "":
		_, port, _ := net.SplitHostPort(text)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return fmt.Errorf(`%s is not an address; write it like ":9753" or "127.0.0.1:9753", or "" for none`, quote(text))
		}
	case key == "hook.name" && !matches(`^[\w/-]{1,255}$`):
		return fmt.Errorf(`%s is not a hook's name; use up to 255 letters, digits, "-", "_" and "/"`, quote(text))
	case key == "cloudwatch.namespace" && text != "" && (!matches(`^[\w./#-][\w./#: -]{0,254}$`) || strings.HasPrefix(text, "AWS/")):
		return fmt.Errorf(`%s is not a namespace of your own; use up to 255 letters, digits and ".-_/#:", not starting with "AWS/"`, quote(text))
	case key == "steps.name" && (utf8.RuneCountInString(text) > 60 || !matches(`^[\pL\pN][\pL\pN_.@ -]*$`)):
		return fmt.Errorf(`%s cannot name a step; use up to 60 letters, digits, spaces and "-_.@", starting with a letter or digit`, quote(text))
	case key == "webhooks.url":
		if u, err := url.Parse(text); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("is not a URL; write it like https://hooks.example.com/path")
		}
	}
	return nil
}
