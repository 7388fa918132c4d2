steps:
  - type: announce
    queue_url: https://sqs.us-east-1.amazonaws.com/123456789012/scheduler
    signing_key: replace-this-with-your-own
    labels: {Pool: renderers}
