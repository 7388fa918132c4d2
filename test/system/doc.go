// Package system tests the packages under real systemd, in containers whose only
// network is a loopback with the fake on it. Run it with make test-system.
package system
