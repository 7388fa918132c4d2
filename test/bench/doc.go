// Package bench measures the real binary beside the peers that are on PATH, and
// prints the tables of docs/performance.md. Run it with "make bench".
//
// A wrong result fails a test. A missed target only shows in the table.
package bench
