# fngate serve examples/tokens
# curl -N '127.0.0.1:8888/generate?prompt=Once+upon+a+time'

functions:
  model:
    run: [python3, tokens.py]
    ready: /health  # No request is sent until this answers.
    concurrency: 1  # One stream per process,
    max: 2          # two processes at most,
    queue: 8        # and eight callers in line. The next gets 429.
    timeout: 5s     # The longest wait for a slot or a token. A stream may last any time.
    idle: 1m

routes:
  GET /generate: model
  GET /health: {to: model, probe: true} # An uptime check neither wakes it nor keeps it awake.
