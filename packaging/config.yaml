# lastcall's settings. Every key is optional: with none, jobs are protected from
# scale-in and a drain waits for them. The values shown for settings are the
# defaults. Files in conf.d/*.yaml are read after this one, and add to its lists.
#
# After a change: sudo lastcall check && sudo systemctl restart lastcall
# Every key is explained in /usr/share/doc/lastcall/configuration.md.

#protection:
#  mode: auto          # auto: from the first job on; always: from the start; or never
#  linger: 1m          # how long protection stays on after the last job

#hook:
#  name: lastcall      # the group's termination hook
#  launch_name: lastcall-launch    # its launch hook, if it has one

#rebalance:
#  action: auto        # at a rebalance notice: auto, notify, pause or replace

#drain:
#  budget: 2m          # the time that a drain gets at power-off

#log:
#  level: info
#  format: text        # or json

# Probes for programs that know nothing of lastcall: see probes.md. These are examples.
#busy:                 # each counts as a job while it is true
#  - {name: work, children_of: worker.service}
#ready:                # all must be true before traffic comes
#  - {name: app, http: "http://localhost:8080/health"}

# What a drain does besides waiting for jobs. These are examples.
#steps:
#  - type: service
#    unit: worker.service
#    phase: cordon       # at the notice, so that it takes no new job
#  - type: command
#    name: checkpoint
#    phase: cordon
#    run: [/usr/local/bin/checkpoint, --now]
#  - type: s3
#    bucket: example-logs
#    paths: [/var/log/worker]
#    journal: [worker.service, lastcall.service]
