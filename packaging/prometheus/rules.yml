groups:
  - name: lastcall-fleet
    rules:
      - record: group:lastcall_busy:count
        expr: sum by (group) (lastcall_jobs > bool 0)
      - record: group:lastcall_protected:count
        expr: sum by (group) (lastcall_protected)
      - record: group:lastcall_draining:count
        expr: sum by (group) (lastcall_state{state="draining"})
      - record: group:lastcall_at_risk:count
        expr: sum by (group) (lastcall_at_risk)

  - name: lastcall-alerts
    rules:
      - alert: LastcallDown
        expr: up{job="lastcall"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "lastcall does not answer on {{ $labels.instance }}, so a notice would start no drain"

      - alert: LastcallProblem
        expr: lastcall_problem == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the problem {{ $labels.code }}; run lastcall status there"

      # Raise the wait if protection.linger is longer. The counter rules out jobs that are
      # too short for a scrape to see.
      - alert: LastcallIdleButProtected
        expr: lastcall_protected == 1 and lastcall_jobs == 0 and increase(lastcall_jobs_started_total[15m]) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been idle for an hour, and cannot be scaled in"

      # Raise the wait if your jobs are longer.
      - alert: LastcallLongDrain
        expr: lastcall_state{state="draining"} == 1
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been draining for three hours; lastcall status says what it waits for"

      - alert: LastcallJobsCutOff
        expr: sum by (group) (increase(lastcall_jobs_ended_total{outcome="cut_off"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "A drain in {{ $labels.group }} has cut off jobs"

      - alert: LastcallStepFailed
        expr: sum by (group, type) (increase(lastcall_steps_total{status=~"failed|cut_off"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.type }} step in {{ $labels.group }} has failed or was cut off"
