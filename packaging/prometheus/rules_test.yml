# Run with: promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: the fleet is counted by group
    interval: 1m
    input_series:
      - {series: 'lastcall_jobs{group="workers",instance="i-1"}', values: "4"}
      - {series: 'lastcall_jobs{group="workers",instance="i-2"}', values: "0"}
      - {series: 'lastcall_protected{group="workers",instance="i-1"}', values: "1"}
      - {series: 'lastcall_protected{group="workers",instance="i-2"}', values: "1"}
      - {series: 'lastcall_at_risk{group="workers",instance="i-1"}', values: "1"}
      - {series: 'lastcall_state{group="workers",instance="i-1",state="serving"}', values: "1"}
      - {series: 'lastcall_state{group="workers",instance="i-1",state="draining"}', values: "0"}
    promql_expr_test:
      - expr: '{__name__=~"group:.*"}'
        exp_samples:
          - {labels: 'group:lastcall_busy:count{group="workers"}', value: 1}
          - {labels: 'group:lastcall_protected:count{group="workers"}', value: 2}
          - {labels: 'group:lastcall_draining:count{group="workers"}', value: 0}
          - {labels: 'group:lastcall_at_risk:count{group="workers"}', value: 1}

  - name: only what lasts is an alert
    interval: 1m
    input_series:
      - {series: 'up{job="lastcall",instance="i-dead"}', values: "0x200"}
      - {series: 'up{job="lastcall",instance="i-booting"}', values: "1x5 0x4 1x190"}
      - {series: 'lastcall_problem{instance="i-1",code="hook"}', values: "1x200"}
      - {series: 'lastcall_problem{instance="i-1",code="imds"}', values: "0x7 1x3 0x189"}
      - {series: 'lastcall_state{instance="i-1",state="draining"}', values: "1x200"}
      - {series: 'lastcall_state{instance="i-2",state="draining"}', values: "0x100 1x99"}
    alert_rule_test:
      - alertname: LastcallDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: lastcall, instance: i-dead}
            exp_annotations: {summary: "lastcall does not answer on i-dead, so a notice would start no drain"}
      - alertname: LastcallProblem
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i-1, code: hook}
            exp_annotations: {summary: "i-1 has the problem hook; run lastcall status there"}
      - alertname: LastcallLongDrain
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, instance: i-1, state: draining}
            exp_annotations: {summary: "i-1 has been draining for three hours; lastcall status says what it waits for"}

  - name: short jobs do not look like idleness
    interval: 1m
    input_series:
      - {series: 'lastcall_protected{instance="i-idle"}', values: "1x90"}
      - {series: 'lastcall_jobs{instance="i-idle"}', values: "0x90"}
      - {series: 'lastcall_jobs_started_total{instance="i-idle"}', values: "7x90"}
      - {series: 'lastcall_protected{instance="i-quick"}', values: "1x90"}
      - {series: 'lastcall_jobs{instance="i-quick"}', values: "0x90"}
      - {series: 'lastcall_jobs_started_total{instance="i-quick"}', values: "0+5x90"}
    alert_rule_test:
      - alertname: LastcallIdleButProtected
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i-idle}
            exp_annotations: {summary: "i-idle has been idle for an hour, and cannot be scaled in"}

  - name: a bad drain is an alert after its instance has gone
    interval: 1m
    input_series:
      - {series: 'lastcall_jobs_ended_total{group="workers",instance="i-1",outcome="cut_off"}', values: "0x5 1 stale"}
      - {series: 'lastcall_jobs_ended_total{group="quiet",instance="i-2",outcome="handed_back"}', values: "0x5 1 stale"}
      - {series: 'lastcall_steps_total{group="workers",instance="i-1",type="s3",status="failed"}', values: "0x5 1 stale"}
      - {series: 'lastcall_steps_total{group="workers",instance="i-1",type="elb",status="done"}', values: "0x5 1 stale"}
    alert_rule_test:
      - alertname: LastcallJobsCutOff
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, group: workers}
            exp_annotations: {summary: "A drain in workers has cut off jobs"}
      - alertname: LastcallStepFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, group: workers, type: s3}
            exp_annotations: {summary: "The s3 step in workers has failed or was cut off"}
      - {alertname: LastcallJobsCutOff, eval_time: 30m}
