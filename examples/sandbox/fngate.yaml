# A private Python session for each client, which goes when its client does.
#
#   fngate serve examples/sandbox
#   fngate with-lease -- python3 examples/sandbox/client.py 'x = 6' 'x * 7'
#
# A process is not a security boundary: this one runs its client's code as the gateway's user.
# docs/leases.md shows how to put it inside bubblewrap or a container.
functions:
  sandbox:
    run: [python3, repl.py]
    scope: lease
    socket: unix
    concurrency: 1

routes:
  POST /eval: sandbox

leases:
  ttl: 30s
