# A config for the encoders in the café's fleet.
socket: /run/worker/lastcall.sock
listen: ":9753"
log:
  level: debug
  format: json
protection:
  mode: always
  linger: 90s
  on_failure: proceed
rebalance:
  action: pause
drain:
  reserve:
    flush: 20s
cloudwatch:
  namespace: Lastcall
webhooks:
  - url: https://hooks.example.com/T000/hunter2
steps:
  - type: sqs
    queue_url: https://sqs.us-east-1.amazonaws.com/123456789012/encodes
    unit: encoder.service
    signal: 10
  - type: route53
    zone_id: Z0123456789
    record: workers.example.com
    value: "{public_ip}"
    register: true
    ttl: 20s
  - type: command
    name: checkpoint
    phase: cordon
    after: [route53]
    reasons: [spot, manual]
    timeout: 45s
    run: [/usr/local/bin/checkpoint, --now, "two words"]
    env: [Token=hunter2]
  - type: s3
    bucket: example-logs
    prefix: drains
    paths:
      - /var/log/encoder/*.log
