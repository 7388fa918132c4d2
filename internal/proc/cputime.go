package proc

import "time"

// CPUTime returns what all threads of a process have used so far, to the nanosecond, or
// zero if that is unknown. The clock's id is that of clock_getcpuclockid(3).
func CPUTime(pid int) time.Duration { return clock(int32(^pid<<3 | 2)) }
